"""Jobs on a real standalone Spark cluster. Its two cores serve one application at a time."""

import asyncio
import os
from datetime import datetime
from decimal import Decimal

import psutil
import pytest

import aiomr
from aiomr import CSV, Identity, Input, Job, JobFailed, JSONLines, Parquet, Sum, UsageError
from aiomr.runners.spark import shuffle_transport
from aiomr.storage import expand
from aiomr.submit.inputs import NoInputs, ResolvedInput
from aiomr.submit.job_file import load
from tests import cluster
from tests.cache.helpers import Count, counted, reused, write_days
from tests.cluster import EXAMPLES, manifest, wait_until, write_job
from tests.datasets import exchange
from tests.datasets.helpers import files, values
from tests.examples.table import SOUND, TABLES
from tests.test_docs import blocks

pytestmark = [pytest.mark.servers, pytest.mark.timeout(400)]


def parts(directory):
    return {part.name: part.read_bytes() for part in directory.glob("part-*")}


def rows_of(frame):
    return exchange.by_id(row.asDict() for row in frame.collect())


def test_the_command(spark_server, shakespeare, tmp_path):
    arguments = "submit", EXAMPLES / "relfreq.py", shakespeare, "--reducers", 3, "--split-size", "2MB", "-o"
    done = cluster.aiomr(*arguments, tmp_path / "spark", "--spark", spark_server.master)
    cluster.aiomr(*arguments, tmp_path / "own", "--local")
    assert parts(tmp_path / "spark") == parts(tmp_path / "own")
    assert (done.stdout, f"Running on Spark at {spark_server.master}" in done.stderr) == ("", True)


class TestInALiveSession:
    @pytest.fixture(scope="class")
    @staticmethod
    def session(spark_server):
        from pyspark.sql import SparkSession

        session = SparkSession.builder.master(spark_server.master).getOrCreate()
        session.sparkContext.setLogLevel("OFF")
        yield session
        gateway = session.sparkContext._gateway
        session.stop()
        gateway.shutdown()
        gateway.proc.kill()

    @pytest.fixture
    async def spark(self, session):
        async with aiomr.connect(spark=session) as client:
            yield client
        assert not session.sparkContext._jsc.sc().isStopped()

    async def test_a_cache_gives_whole_steps_and_single_maps(self, spark, tmp_path):
        seen = []
        for days in [1, 2], [], [3]:
            result = await spark.run(Count(), write_days(tmp_path, days), cache=tmp_path / "cache")
            assert dict(result) == counted(tmp_path / "in")
            seen.append(reused(result))
        assert seen == ["0/2 0/1", "2/2 1/1", "2/3 0/1"]

    @pytest.mark.parametrize("example", SOUND[:: 1 if os.environ.get("AIOMR_TEST_THOROUGH") else 3], ids=str)
    async def test_sound_examples_give_the_same_bytes(self, spark, client, example, tmp_path):
        for name, place in ("spark", spark), ("own", client):
            work = load(example.path, example.parameters)
            if isinstance(work, Job):
                reducers = 2 if work.reduce and not work.reducers else None
                await place.run(work, output=tmp_path / name, reducers=reducers, split_size=200)
            else:
                await place.save(await work(place, NoInputs()), tmp_path / name)
        assert parts(tmp_path / "spark") == parts(tmp_path / "own")
        assert any(parts(tmp_path / "own").values())
        assert manifest(tmp_path / "spark")["counters"] == manifest(tmp_path / "own")["counters"]

    async def test_tables_and_async_maps_give_the_same_bytes(self, spark, client, tmp_path):
        for number, example in enumerate(TABLES):
            for name, place in ("spark", spark), ("own", client):
                await place.run(load(example.path, ()), output=tmp_path / f"{name}-{number}", split_size=2000)
            assert parts(tmp_path / f"spark-{number}") == parts(tmp_path / f"own-{number}") != {}

        class Doubles(Job):
            async def map_batch(self, pairs):
                return [(key, 2 * value) for key, value in pairs]

        assert list(await spark.run(Doubles(), [(0, 1), (1, None)], skip_bad_records=1)) == [(0, 2)]
        with pytest.raises(UsageError, match=r"Set spark\.task\.cpus=2"):
            await spark.run(Doubles(), [(0, 1)], task_cpus=2)

    def test_the_manuals_example(self, session):
        [(_, code)] = blocks(cluster.ROOT / "docs/spark.md", "python")
        exec(code, {"__name__": "__main__"})  # it holds its own assertion

    @pytest.mark.parametrize("partition_by", [[], ["place", "year"]], ids=["flat", "folders"])
    def test_a_dataset_has_the_same_bytes_and_spark_reads_it(self, session, tmp_path, partition_by):
        exchange.write_parquet(tmp_path / "spark", partition_by, spark=session)
        exchange.write_parquet(tmp_path / "own", partition_by, inline=True)
        assert files(tmp_path / "spark") == files(tmp_path / "own")
        assert rows_of(session.read.parquet(str(tmp_path / "spark"))) == exchange.ROWS

    def test_spark_reads_compressed_text(self, session, tmp_path):
        exchange.write_texts(tmp_path / "json", JSONLines(keys=False), "gzip", inline=True)
        exchange.write_texts(tmp_path / "csv", CSV(keys=False, escape="\\"), "bz2", inline=True)
        csv = session.read.csv(str(tmp_path / "csv"), header=True, inferSchema=True, multiLine=True)
        assert rows_of(session.read.json(str(tmp_path / "json"))) == rows_of(csv) == exchange.TEXTS

    def test_what_spark_wrote(self, session, tmp_path):
        def read(name, format):
            return exchange.by_id(values(Input(tmp_path / name, format)))

        session.conf.set("spark.sql.session.timeZone", "UTC")
        session.conf.set("spark.sql.parquet.int96RebaseModeInWrite", "CORRECTED")
        frame = session.sql("select 1 id, 'a/b:c' place, timestamp'9999-12-31' t, map('k', 1.50) m")
        frame.write.partitionBy("place").parquet(str(tmp_path / "parquet"))
        expected = {"id": 1, "place": "a/b:c", "t": datetime(9999, 12, 31), "m": [("k", Decimal("1.50"))]}
        assert read("parquet", Parquet()) == [expected]
        texts = session.createDataFrame(
            [(str(row["id"]), row["text"]) for row in exchange.TEXTS], ["id", "text"]
        )
        texts.write.csv(str(tmp_path / "csv"), header=True)
        texts.write.json(str(tmp_path / "json"), compression="deflate")
        assert read("csv", CSV(escape="\\")) == read("json", JSONLines()) == rows_of(texts)
        with pytest.raises(aiomr.DataError, match="escape="):
            read("csv", CSV())

    async def test_a_mapper_that_fails_once_is_retried_and_counted_once(self, spark, capsys):
        class Flaky(Job):
            reduce = Sum

            def map(self, key, value):
                self.task.count("records")
                print("attempt", self.task.attempt)
                yield key, value
                assert self.task.attempt > 0

        result = await spark.run(Flaky(), [("a", 1)], reducers=3)
        assert (dict(result), result.counters) == ({"a": 1}, {"records": 1})
        assert result.stats["failed_attempts"] == 1
        assert capsys.readouterr().err == "attempt 1\n"

    async def test_runs_of_several_blocks_keep_their_values_in_input_order(self, spark):
        class Bulky(Job):
            def map(self, key, value):
                for n in range(3):
                    yield None, (key, n, os.urandom(shuffle_transport.SHUFFLE_BLOCK_SIZE))

            def reduce(self, key, values):
                yield from (value[:2] for value in values)

        result = await spark.run(Bulky(), [aiomr.Input([(name, None)]) for name in "abc"], split_size=100)
        assert result.stats["map_tasks"] > 1
        assert list(result) == [(name, n) for name in "abc" for n in range(3)]

    async def test_a_failure_shows_the_users_traceback_once_and_leaves_nothing(self, spark, tmp_path):
        class Broken(Job):
            def map(self, key, value):
                yield key, 1 / value

        with pytest.raises(JobFailed, match=r"(?s)yield key, 1 / value.*ZeroDivisionError") as caught:
            await spark.run(Broken(), [(1, 0)], output=tmp_path / "out")
        assert (str(caught.value).count("Traceback"), os.listdir(tmp_path)) == (1, [])

    async def test_each_job_gets_its_own_version_of_a_module(self, spark, tmp_path):
        job = write_job(tmp_path, "\nclass J(Job):\n def map(self, k, v):\n  import tag\n  yield tag.TAG, v")
        for version in "first", "second":
            (tmp_path / "tag.py").write_text(f"TAG = {version!r}")
            assert list(await spark.run(load(str(job)), [(0, 0)])) == [(version, 0)]

    @pytest.mark.parametrize("reducer", [None, Identity])
    async def test_an_input_with_no_files(self, spark, tmp_path, reducer):
        class Nothing(Job):
            reduce = reducer

        assert list(await spark.run(Nothing(), tmp_path)) == []

    async def test_cancelling_ends_the_task(self, spark, tmp_path):
        class Forever(Job):
            def map(self, key, path):
                with open(f"{path}/{os.getpid()}", "w"):
                    os.read(os.pipe()[0], 1)

        run = asyncio.create_task(spark.run(Forever(), [(0, str(tmp_path))]))
        [pid] = await asyncio.to_thread(wait_until, lambda: os.listdir(tmp_path))
        task_process = psutil.Process(int(pid))
        run.cancel()
        await asyncio.wait([run])
        wait_until(lambda: cluster.is_gone(task_process), "the task process to end")

    async def test_what_cannot_work_is_refused_by_name(self, spark):
        with pytest.raises(UsageError, match="aiomr:// paths cannot be used on Spark"):
            await spark.run(Job(), "aiomr://books")
        with pytest.raises(UsageError, match="Give a master's URL, or a SparkSession"):
            await aiomr.connect(spark=object())

    async def test_an_input_that_executors_do_not_see_is_refused(self, spark, tmp_path):
        (tmp_path / "in").write_text("x")
        [file] = expand(tmp_path / "in")
        (tmp_path / "in").unlink()
        source = ResolvedInput([file], aiomr.Lines(), None)
        with pytest.raises(UsageError, match=r"executors cannot see the input .*/in"):
            await spark._session.runner.stager.stage_in([source], None, detached=False)
