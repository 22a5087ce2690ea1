"""The coordinator's side of the store, like HDFS's NameNode. `manager` makes every decision, with no I/O."""
