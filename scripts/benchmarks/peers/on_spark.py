"""The jobs on PySpark's RDDs, with two cores and ample memory.

python on_spark.py JOB INPUT OUTPUT
"""

import os
import sys
from itertools import pairwise
from operator import add

from pyspark import SparkConf, SparkContext
from pyspark.core.rdd import portable_hash

CORES = 2
SETTINGS = {
    "spark.master": f"local[{CORES}]",
    "spark.ui.enabled": "false",
    "spark.driver.memory": "4g",
    "spark.python.worker.memory": "2g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
}


def row(pair):
    return f"{pair[0]}\t{pair[1]}"


def wordcount(lines):
    return lines.flatMap(lambda line: [(word, 1) for word in line.split()]).reduceByKey(add, CORES).map(row)


def pairs(lines):
    def emit(line):
        for a, b in pairwise(line.split()):
            yield (a, b), 1
            yield (a, ""), 1

    def divide(counts):
        for (a, b), count in sorted(counts):
            if not b:
                marginal = count
            else:
                yield f"{a}\t{b}\t{count / marginal}"

    return (
        lines.flatMap(emit).reduceByKey(add, CORES, lambda key: portable_hash(key[0])).mapPartitions(divide)
    )


def stripes(lines):
    def emit(line):
        for a, b in pairwise(line.split()):
            yield a, {b: 1}

    def merge(total, stripe):
        for b, count in stripe.items():
            total[b] = total.get(b, 0) + count
        return total

    def divide(pair):
        a, stripe = pair
        marginal = sum(stripe.values())
        return [f"{a}\t{b}\t{count / marginal}" for b, count in sorted(stripe.items())]

    return lines.flatMap(emit).reduceByKey(merge, CORES).flatMap(divide)


def mean(lines):
    def parse(line):
        key, number = line.split("\t")
        return key, (int(number), 1)

    totals = lines.map(parse).reduceByKey(lambda x, y: (x[0] + y[0], x[1] + y[1]), CORES)
    return totals.mapValues(lambda total: total[0] / total[1]).map(row)


def sort(lines):
    return lines.map(lambda line: (line[:10], line[10:])).sortByKey(numPartitions=CORES).map(row)


if __name__ == "__main__":
    job, source, output = sys.argv[1:]
    os.environ["PYSPARK_PYTHON"] = sys.executable
    context = SparkContext(conf=SparkConf().setAll(SETTINGS.items()))
    context.setLogLevel("ERROR")
    globals()[job](context.textFile(source, CORES)).saveAsTextFile(output)
