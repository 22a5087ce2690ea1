"""Running jobs on Spark, which schedules, retries and shuffles while aiomr's task processes do the work."""

from aiomr.runners.spark.runner import SparkRunner

__all__ = ["SparkRunner"]
