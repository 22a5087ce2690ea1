"""A worker's side of the store, like HDFS's DataNode: the chunk files and their server."""
