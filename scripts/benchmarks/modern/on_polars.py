"""As lazy expressions, with no Python for each record."""

import polars as pl
from logic import HIT, PAUSE, REQUEST, TIME, run
from polars import col


def sessions(output, logs):
    user, time, page, size = map(col, HIT)
    hits = pl.scan_lines(f"{logs}/*.gz").select(col("line").str.extract_groups(REQUEST)).unnest("line")
    hits = hits.drop_nulls().with_columns(time.str.to_datetime(TIME).dt.epoch("s"), size.cast(pl.Int64))
    is_first = (user != user.shift()) | (time.diff() > PAUSE) | (page.shift() == "/logout")
    groups = hits.sort(*HIT).with_columns(session=is_first.fill_null(True).cum_sum()).group_by("session")
    times = {"start": time.min(), "seconds": time.max() - time.min()}
    rows = groups.agg(user.first(), landing=page.first(), **times, hits=pl.len(), bytes=size.sum())
    rows.drop("session").sink_parquet(f"{output}/part-0", mkdir=True)


def rollup(output, catches):
    groups = pl.scan_parquet(catches).group_by("fish")
    rows = groups.agg(catches=pl.len(), kg=col("kg").sum(), heaviest=col("kg").max())
    rows.sink_parquet(f"{output}/part-0", mkdir=True)


def join(output, boats, catches):
    pl.scan_parquet(catches).join(pl.scan_parquet(boats), on="boat").sink_parquet(
        f"{output}/part-0", mkdir=True
    )


run(sessions, rollup, join)
