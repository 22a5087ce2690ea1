"""The files that people really have, through whole jobs."""

import gzip
import os
import subprocess

import psutil
import pytest

import aiomr as api
from aiomr import CSV, Job, JobFailed, Sum, UsageError
from tests.cluster import AIOMR, EXAMPLES, aiomr, is_gone, manifest, read_parts, wait_until, write_job


class WithFile(Job):
    def map(self, offset, line):
        yield os.path.basename(self.task.input_file), line


class Broken(Job):
    def map(self, offset, line):
        raise ValueError


def test_every_line_ending_at_every_split_size(tmp_path):
    (tmp_path / "in").write_bytes(data := b"\xef\xbb\xbfab\r\ncd\ref\n\nghij\nlast")
    for size in range(1, len(data) + 2):
        first, *rest = api.run(Job(), tmp_path / "in", split_size=size, inline=True)
        assert (first[1], rest) == ("ab", [(7, "cd"), (10, "ef"), (13, ""), (14, "ghij"), (19, "last")])


def test_a_line_stays_whole_at_every_split_size(tmp_path):
    (tmp_path / "in").write_text(line := "é漢😀\f\u2028end")
    for size in range(1, len(line.encode()) + 2):
        assert list(api.run(Job(), tmp_path / "in", split_size=size, inline=True)) == [(0, line)]


def test_a_byte_that_is_not_utf8_names_the_flags_that_read_it(shared_cluster, tmp_path):
    job = write_job(tmp_path, "\nclass J(Job): output_format = Lines()")
    (tmp_path / "menu.txt").write_bytes(b"tea\ncaf\xe9\n")

    def submit(*flags, **options):
        return shared_cluster.run("submit", job, "menu.txt", *flags, cwd=tmp_path, **options)

    stderr = submit(expect=1).stderr
    for expected in "menu.txt, byte 7", "--encoding", "--errors":
        assert expected in stderr
    assert submit("--encoding", "latin-1").stdout == "tea\ncafé\n"
    assert submit("--errors", "replace").stdout == "tea\ncaf\ufffd\n"
    assert submit("--errors", "surrogateescape", text=False).stdout == b"tea\ncaf\xe9\n"


async def test_gzip_members_truncation_and_emptiness(client, tmp_path):
    (tmp_path / "both.gz").write_bytes(gzip.compress(b"one\n") + gzip.compress(b"two\n"))
    (tmp_path / "empty.gz").touch()
    assert list(await client.run(WithFile(), tmp_path)) == [("both.gz", "one"), ("both.gz", "two")]
    (tmp_path / "short.gz").write_bytes(gzip.compress(b"three\n")[:-5])
    with pytest.raises(JobFailed, match=r"short\.gz"):
        await client.run(WithFile(), tmp_path)


async def test_files_packed_into_one_task_keep_their_own_records(client, tmp_path):
    (tmp_path / "a").write_text("no newline")
    (tmp_path / "b").write_text("next\n")
    result = await client.run(WithFile(), tmp_path)
    assert (list(result), result.stats["map_tasks"]) == ([("a", "no newline"), ("b", "next")], 1)


async def test_many_small_files_and_one_large_file_make_a_sensible_number_of_tasks(client, tmp_path):
    class Count(Job):
        combine = reduce = Sum

        def map(self, offset, line):
            yield "lines", 1

    (tmp_path / "small").mkdir()
    for n in range(20_000):
        (tmp_path / f"small/{n}").write_text("x\n")
    result = await client.run(Count(), tmp_path / "small")
    assert dict(result) == {"lines": 20_000}
    assert 10 <= result.stats["map_tasks"] < 100
    (tmp_path / "large").write_text(("x" * 999 + "\n") * 10_000)
    result = await client.run(Count(), tmp_path / "large")
    assert (dict(result), result.stats["map_tasks"]) == ({"lines": 10_000}, 4)


async def test_csv_rows_stay_whole_and_no_header_becomes_a_row(client, tmp_path):
    (tmp_path / "a.csv").write_text('name,note\nAda,"two\nlines"\nBo,plain\n')
    (tmp_path / "b.csv").write_text("name,note\nCy,last\n")
    result = await client.run(Job(), api.Input(tmp_path, CSV()), split_size=7)
    assert [tuple(row.values()) for _, row in result] == [
        ("Ada", "two\nlines"),
        ("Bo", "plain"),
        ("Cy", "last"),
    ]


async def test_awkward_names(client, tmp_path):
    names = ["a[1].txt", "b,c.txt", "d e.txt", "_data.txt"]
    for name in names:
        (tmp_path / name).write_text("x")
    assert list(dict(await client.run(WithFile(), [tmp_path / name for name in names]))) == names
    assert list(dict(await client.run(WithFile(), tmp_path))) == names[:3]
    with pytest.raises(UsageError, match="No file matches"):
        await client.run(WithFile(), tmp_path / "*.csv")


async def test_an_input_that_changes_fails_the_job(client, tmp_path):
    class Meddle(Job):
        def map(self, offset, line):
            with open(self.task.input_file, "a") as file:
                file.write("more\n")

    (tmp_path / "live.log").write_text("x\n")
    with pytest.raises(JobFailed, match=r"live\.log has changed"):
        await client.run(Meddle(), tmp_path / "live.log")


async def test_an_output_is_replaced_only_when_asked_and_only_by_success(client, tmp_path):
    out = tmp_path / "out"
    await client.run(Job(), [("old", 1)], output=out)
    with pytest.raises(UsageError, match="--overwrite"):
        await client.run(Job(), [("new", 1)], output=out)
    with pytest.raises(JobFailed):
        await client.run(Broken(), [("new", 1)], output=out, overwrite=True)
    for inputs in out, out / "part-00000":
        with pytest.raises(UsageError, match="holds the input"):
            await client.run(Job(), inputs, output=out, overwrite=True)
    assert (read_parts(out), os.listdir(tmp_path)) == ("old\t1\n", ["out"])
    await client.run(Job(), [("new", 1)], output=out, overwrite=True)
    assert (read_parts(out), os.listdir(tmp_path)) == ("new\t1\n", ["out"])


async def test_what_aiomr_did_not_write_is_never_overwritten(client, tmp_path):
    (tmp_path / "thesis.txt").write_text("precious")
    with pytest.raises(UsageError):
        await client.run(Job(), [(1, 1)], output=tmp_path, overwrite=True)
    with pytest.raises(UsageError, match="is the input"):
        await client.run(Job(), tmp_path / "thesis.txt", output=tmp_path / "thesis.txt", overwrite=True)
    assert (tmp_path / "thesis.txt").read_text() == "precious"


@pytest.mark.parametrize("reducer", [None, Sum])
async def test_nothing_in_or_nothing_emitted_is_a_success(client, tmp_path, reducer):
    class Silent(Job):
        reduce = reducer

        def map(self, key, value):
            pass

    (tmp_path / "file").touch()
    (tmp_path / "directory").mkdir()
    for n, inputs in enumerate([tmp_path / "file", tmp_path / "directory", [], [(1, 1)]]):
        assert list(await client.run(Silent(), inputs, output=tmp_path / f"out{n}")) == []
        assert {"job", "parts", "counters", "stats", "settings"} <= set(manifest(tmp_path / f"out{n}"))


def test_a_reader_that_stops_early_ends_submit_quietly(tmp_path):
    job = write_job(tmp_path, "\nclass J(Job): pass")
    (tmp_path / "in").write_text("line\n" * 200_000)
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*AIOMR, "submit", job, tmp_path / "in", "--quiet"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    ) as submit:
        assert submit.stdout.readline() == b"0\tline\n"
        descendants = psutil.Process(submit.pid).children(recursive=True)
        submit.stdout.close()
        assert (submit.stderr.read(), submit.wait()) == (b"", 0)
    wait_until(lambda: all(map(is_gone, descendants)))
    assert descendants and os.listdir(tmp_path / "tmp") == []


def test_500_maps_and_200_reducers_under_a_low_limit_on_open_files(tmp_path):
    job = write_job(tmp_path, "\nclass J(Job):\n reduce = Sum\n def map(self, _, line): yield line, 1")
    (tmp_path / "in").write_text("".join(f"{n % 1000:03}\n" for n in range(20_000)))
    flags = "--split-size", 160, "--reducers", 200, "--workers", 2, "-o", tmp_path / "out"
    aiomr("submit", job, tmp_path / "in", *flags, prefix=["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"])
    assert sorted(read_parts(tmp_path / "out").splitlines()) == [f"{n:03}\t20" for n in range(1000)]
    assert manifest(tmp_path / "out")["stats"]["map_tasks"] == 500


def test_standard_input_and_pipes():
    assert aiomr("submit", EXAMPLES / "wordcount.py", "-", input="b a b\n").stdout == "a\t1\nb\t2\n"
    shell = ["bash", "-c", '"$@" <(echo a) <(echo a)', "bash"]
    assert aiomr("submit", EXAMPLES / "wordcount.py", prefix=shell).stdout == "a\t2\n"


def test_stdout_gets_one_valid_file_whatever_the_number_of_parts(shared_cluster, tmp_path):
    job = write_job(
        tmp_path,
        """
        class J(Job):
            output_format = CSV(keys=False)
            def map(self, offset, line):
                yield None, {"word": line}
        """,
    )
    done = shared_cluster.run("submit", job, "-", "--split-size", 2, input="a\nb\nc\n")
    assert done.stdout.lstrip("\ufeff").splitlines() == ["word", "a", "b", "c"]


@pytest.mark.parametrize(("split_size", "printed"), [(100, ["word", "a", "b"]), (2, [])])
def test_a_result_that_is_already_written_is_not_encoded_again(shared_cluster, tmp_path, split_size, printed):
    job = write_job(
        tmp_path,
        """
        class J(Job):
            output_format = CSV(keys=False)
            def map(self, offset, line):
                yield None, {"word": line}
        async def main(client, inputs):
            return await client.run(J(), inputs, output="out")
        """,
    )
    options = {"input": "a\nb\n", "cwd": tmp_path, "expect": 0 if printed else 2}
    done = shared_cluster.run("submit", job, "-", "--split-size", split_size, **options)
    assert done.stdout.splitlines() == printed
    assert ("cannot be printed as one file" in done.stderr) == (not printed)
