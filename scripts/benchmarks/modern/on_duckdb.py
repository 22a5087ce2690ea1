"""As SQL, with no Python for each record."""

import duckdb
from logic import CORES, run


def rollup(output, catches):
    totals = "fish, count(*) AS catches, sum(kg)::BIGINT AS kg, max(kg) AS heaviest"
    duckdb.read_parquet(catches).aggregate(totals, "fish").write_parquet(output, per_thread_output=True)


def join(output, boats, catches):
    joined = duckdb.read_parquet(catches).join(duckdb.read_parquet(boats), "boat")
    joined.write_parquet(output, per_thread_output=True)


duckdb.sql(f"SET threads = {CORES}; SET preserve_insertion_order = false; SET enable_progress_bar = false")
run(rollup, join)
