"""On Ray Data, in whole Arrow blocks."""

import socket
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import ray
from logic import BANDS, CORES, HIT, REQUEST, duplicates, minhasher, run, sessions_of_batches
from ray.data.aggregate import Count, Max, Sum

PARTITIONS = 2 * CORES  # the default of 200 suits a cluster
BLOCKS = {"batch_format": "pyarrow", "batch_size": None}


def sessions(output, logs):
    def parse(lines):
        user, time, page, size = pc.extract_regex(lines["text"], REQUEST).drop_null().flatten()
        return pa.table(
            [user, time.cast(pa.timestamp("s", "UTC")).cast("int64"), page, size.cast("int64")], HIT
        )

    def cut(hits):
        ordered = hits.sort_by([(name, "ascending") for name in HIT])
        return pa.Table.from_batches(sessions_of_batches(ordered.to_batches(50_000)))

    hits = ray.data.read_text(logs).map_batches(parse, **BLOCKS)
    hits.repartition(PARTITIONS, keys=["user"]).map_batches(cut, **BLOCKS).write_parquet(output)


def rollup(output, catches):
    totals = Count(alias_name="catches"), Sum("kg", alias_name="kg"), Max("kg", alias_name="heaviest")
    groups = ray.data.read_parquet(catches).groupby("fish", num_partitions=PARTITIONS)
    groups.aggregate(*totals).write_parquet(output)


def join(output, boats, catches):
    joined = ray.data.read_parquet(catches).join(
        ray.data.read_parquet(boats), "inner", PARTITIONS, on=("boat",)
    )
    joined.write_parquet(output)


def dedup(output, corpus):
    def sign(documents):
        bands = np.ravel(list(map(minhasher(), documents["text"].to_pylist())))
        return pa.table({"band": bands, "id": np.repeat(documents["id"], BANDS)})

    def collide(bands):
        buckets = bands.group_by("band").aggregate([("id", "list")])
        return buckets.filter(pc.list_value_length(pc.field("id_list")) > 1)

    documents = ray.data.read_json(corpus).materialize()
    bands = documents.map_batches(sign, **BLOCKS).repartition(PARTITIONS, keys=["band"])
    buckets = bands.map_batches(collide, **BLOCKS).iter_batches(**BLOCKS)
    copies = pa.array(duplicates(ids for block in buckets for ids in block["id_list"].to_pylist()))
    documents.map_batches(lambda block: block.filter(~pc.field("id").isin(copies)), **BLOCKS).write_json(
        output
    )


if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("Ray probes cloud metadata addresses as it starts. Run it through scripts/benchmark.")
ray.init(address="local", num_cpus=CORES, include_dashboard=False, _node_ip_address="127.0.0.1")
ray.data.DataContext.get_current().enable_progress_bars = False
run(sessions, rollup, join, dedup)
