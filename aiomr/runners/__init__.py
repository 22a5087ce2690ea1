"""The runners, which execute a job on a cluster, on an embedded cluster, in this process, or on Spark."""
