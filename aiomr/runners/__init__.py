"""The places where a job can run: a cluster, an embedded cluster, this process, or Spark."""
