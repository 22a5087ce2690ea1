"""Hadoop Streaming: a job whose mapper, combiner and reducer are programs that read and write lines."""
