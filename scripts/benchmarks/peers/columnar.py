"""The rollup and the join on DuckDB and on Daft: ENGINE JOB CATCHES BOATS OUTPUT."""

import sys
from pathlib import Path

engine, job, catches, boats, output = sys.argv[1:]
Path(output).mkdir()

if engine == "duckdb":
    import duckdb

    queries = {
        "rollup": f"select fish, count(*) catches, sum(kg)::int8 kg, max(kg) heaviest "
        f"from '{catches}' group by 1",
        "join": f"from '{catches}' join '{boats}' using (boat)",
    }
    duckdb.sql(queries[job]).write_parquet(f"{output}/part")
else:
    import daft

    frame, kg = daft.read_parquet(catches), daft.col("kg")
    if job == "rollup":
        frame = frame.groupby("fish").agg(kg.count().alias("catches"), kg.sum(), kg.max().alias("heaviest"))
    else:
        frame = frame.join(daft.read_parquet(boats), on="boat")
    frame.write_parquet(output)
