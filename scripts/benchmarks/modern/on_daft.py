"""On Daft's native runner. Python runs in processes of its own, since threads would share one GIL."""

import daft
from daft import DataType, col, functions
from logic import CORES, REQUEST, SESSION, TIME, duplicates, minhasher, run, sessions_of


def sessions(output, logs):
    session = DataType.struct({name: getattr(DataType, kind)() for name, kind in SESSION.items()})

    @daft.cls(use_process=True, max_concurrency=CORES)
    class Cut:
        @daft.method.batch(return_dtype=DataType.list(session))
        def __call__(self, *columns):
            return [
                [
                    dict(zip(SESSION, row, strict=True))
                    for row in sessions_of(user, sorted(zip(*hits, strict=True)))
                ]
                for user, *hits in zip(*(column.to_pylist() for column in columns), strict=True)
            ]

    parsed = functions.regexp_replace(col("text"), REQUEST + ".*", "$1\t$2\t$3\t$4").split("\t")
    fields = col("fields")
    requests = daft.read_text(f"{logs}/*.gz").select(fields=parsed).where(functions.list_count(fields) == 4)
    time = functions.to_unix_epoch(functions.to_datetime(fields[1], TIME))
    hits = requests.select(user=fields[0], time=time, page=fields[2], size=fields[3].cast(DataType.int64()))
    users = hits.groupby("user").list_agg("time", "page", "size").into_batches(2000)
    cut = users.select(session=Cut()(col("user"), col("time"), col("page"), col("size")))
    cut.explode("session").select(col("session").unnest()).write_parquet(output)


def rollup(output, catches):
    kg = col("kg")
    totals = kg.count().alias("catches"), kg.sum(), kg.max().alias("heaviest")
    daft.read_parquet(catches).groupby("fish").agg(*totals).write_parquet(output)


def join(output, boats, catches):
    daft.read_parquet(catches).join(daft.read_parquet(boats), on="boat").write_parquet(output)


def dedup(output, corpus):
    @daft.cls(use_process=True, max_concurrency=CORES)
    class Sign:
        @daft.method.batch(return_dtype=DataType.list(DataType.int64()), batch_size=2000)
        def __call__(self, texts):
            return list(map(minhasher(), texts.to_pylist()))

    documents = daft.read_json(f"{corpus}/*.gz")
    buckets = documents.select("id", band=Sign()(col("text"))).explode("band").groupby("band").list_agg("id")
    copies = duplicates(buckets.where(functions.list_count(col("id")) > 1).to_pydict()["id"])
    documents.join(daft.from_pydict({"id": list(copies)}), on="id", how="anti").write_json(output)


if __name__ == "__main__":
    daft.set_runner_native()
    run(sessions, rollup, join, dedup)
