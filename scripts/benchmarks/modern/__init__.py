"""Logs, Parquet and a corpus: the same five jobs on each engine that can express them."""
