"""On PySpark's DataFrames, with Arrow wherever Python runs."""

import os
import sys

import pyarrow as pa
from logic import CORES, HIT, REQUEST, SESSION, duplicates, minhasher, run, sessions_of_batches
from pyspark.sql import SparkSession, functions

SETTINGS = {
    "spark.master": f"local[{CORES}]",
    "spark.ui.enabled": False,
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": 2 * CORES,
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
}


def sessions(output, logs):
    parsed = functions.regexp_replace("value", REQUEST.replace("?P<", "?<") + ".*", "$1\t$2\t$3\t$4")
    once = functions.explode(functions.array(functions.split(parsed, "\t")))  # or each field matches again
    requests = spark.read.text(logs).select(once.alias("f")).where(functions.size("f") == 4)
    hits = requests.selectExpr("f[0]", "unix_seconds(timestamp(f[1]))", "f[2]", "bigint(f[3])").toDF(*HIT)
    schema = ", ".join(f"{name} {kind.replace('int64', 'long')}" for name, kind in SESSION.items())
    hits.repartition("user").sortWithinPartitions(*HIT).mapInArrow(sessions_of_batches, schema).write.parquet(
        output
    )


def rollup(output, catches):
    totals = {"catches": functions.count("*"), "kg": functions.sum("kg"), "heaviest": functions.max("kg")}
    groups = spark.read.parquet(catches).groupBy("fish")
    groups.agg(*(total.alias(name) for name, total in totals.items())).write.parquet(output)


def join(output, boats, catches, strategy="broadcast"):
    spark.read.parquet(catches).join(spark.read.parquet(boats).hint(strategy), "boat").write.parquet(output)


def join_shuffle(output, boats, catches):
    join(output, boats, catches, "shuffle_hash")


def dedup(output, corpus):
    @functions.arrow_udf("array<long>")
    def sign(texts: pa.Array) -> pa.Array:
        return pa.array(map(minhasher(), texts.to_pylist()), pa.list_(pa.int64()))

    documents = spark.read.json(corpus, "id long, text string")
    bands = documents.select("id", functions.explode(sign("text")).alias("band"))
    buckets = bands.groupBy("band").agg(functions.collect_list("id").alias("ids"))
    copies = duplicates(buckets.where(functions.size("ids") > 1).select("ids").toArrow()["ids"].to_pylist())
    dropped = functions.broadcast(spark.createDataFrame(pa.table({"id": list(copies)})))
    documents.join(dropped, "id", "anti").write.json(output)


os.environ["PYSPARK_PYTHON"] = sys.executable
spark = SparkSession.builder.config(map=SETTINGS).getOrCreate()
run(sessions, rollup, join, join_shuffle, dedup)
