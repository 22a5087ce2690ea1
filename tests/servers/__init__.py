"""Real S3 and HDFS servers on loopback. `fixtures` is the pytest plugin that provides them."""
