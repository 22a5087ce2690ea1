"""Input past each stated limit is refused by name, in processes that could not hold it."""

import gzip
import resource
import socket
import struct
from functools import partial

import pytest

from aiomr.units import GiB, MiB
from tests.cluster import EXAMPLES, aiomr, write_job


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (512 * MiB, 512 * MiB))


def refusal(job, *arguments, expect=1):
    arguments = "submit", job, *arguments, "--slots", 1, "--memory", "16MB"
    return aiomr(*arguments, expect=expect, preexec_fn=cap_memory).stderr


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


@pytest.mark.parametrize(
    ("format", "complaint"),
    [(name, "64 MiB") for name in ("Lines", "TSV", "CSV", "JSONLines")] + [("WholeFiles", "1,024 MiB")],
)
def test_a_record(tmp_path, format, complaint):
    job = write_job(tmp_path, f"\nclass Copy(Job):\n input_format = {format}()")
    with sparse(tmp_path / "endless", 2 * GiB).open("r+b") as file:
        file.write(b"x" * MiB)
    assert complaint in refusal(job, tmp_path / "endless", "--split-size", "2GiB")


def test_a_line_that_is_small_until_it_is_decompressed(tmp_path):
    (tmp_path / "bomb.gz").write_bytes(gzip.compress(b"x" * 16 * MiB) * 256)
    assert "64 MiB" in refusal(EXAMPLES / "wordcount.py", tmp_path / "bomb.gz")


@pytest.mark.parametrize(
    ("statement", "complaint"),
    [
        ("yield 'x' * 2**21, 1", "key is larger than the limit of 1,048,576 bytes"),
        ("yield (('x' * 1000,) * 10_000,) * 10_000, 1", "key is larger than the limit"),
        ("yield reduce(lambda key, _: (key,), range(100_000)), 1", "nested more than 32 deep"),
        ("yield reduce(lambda key, _: (key, key), range(30)), 1", "key is larger than the limit"),
        ("for n in count(): self.task.count(str(n))", "limit of 1,000"),
        ("self.task.count('x' * 2**20)", "200 characters"),
    ],
)
def test_keys_and_counters(tmp_path, statement, complaint):
    source = f"""
        from functools import reduce
        from itertools import count

        class Greedy(Job):
            inputs = __file__
            reduce = Sum

            def map(self, offset, line):
                {statement}
        """
    assert complaint in refusal(write_job(tmp_path, source))


@pytest.mark.parametrize(
    ("value", "outcome"),
    [("bytes(2**30 + 1)", "value is larger than the limit"), ("[bytes(2**24)] * 10**4", "")],
)
def test_a_value(tmp_path, value, outcome):
    """The second is small as long as what it repeats is written once."""
    source = f"""
        class Greedy(Job):
            def map(self, offset, line):
                yield 1, {value}
            def reduce(self, key, values):
                yield key, len(next(values))
        """
    cap = partial(resource.setrlimit, resource.RLIMIT_DATA, (3 * GiB, 3 * GiB))
    job = write_job(tmp_path, source)
    done = aiomr("submit", job, "-", "--slots", 1, input="x", expect=1 if outcome else 0, preexec_fn=cap)
    assert outcome in done.stderr if outcome else done.stdout == "1\t10000\n"


@pytest.mark.parametrize(
    ("flags", "complaint"), [(["--split-size", 1], "1,000,000"), (["--reducers", 10**12], "100,000")]
)
def test_tasks(tmp_path, flags, complaint):
    source = sparse(tmp_path / "large", 100 * GiB)
    assert complaint in refusal(EXAMPLES / "wordcount.py", source, *flags, expect=2)


def store_refusal(cluster, source):
    """With no worker there, a put that went as far as to store a chunk would wait for one."""
    cluster.start_coordinator("--chunk-size", "4KiB")
    error = cluster.run("fs", "put", source, "top", expect=2, preexec_fn=cap_memory).stderr
    assert cluster.json("fs", "ls") == []
    return error


def test_the_chunks_of_a_stored_file(cluster, tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "first").write_text("fits")
    sparse(source / "second", 4096 * 1_000_000 + 1)
    error = store_refusal(cluster, source)
    assert "aiomr://top/second" in error and "1,000,000 chunks" in error


def test_the_files_of_one_put(cluster, tmp_path):
    for directory in "source", "linked":
        (tmp_path / directory).mkdir()
    for n in range(500):
        (tmp_path / f"linked/{n}").touch()
        (tmp_path / f"source/{n}").symlink_to(tmp_path / "linked")
    assert "200,000 files" in store_refusal(cluster, tmp_path / "source")


def test_a_message(cluster, private_home):
    coordinator = cluster.start_coordinator(preexec_fn=cap_memory)
    host, port = cluster.address.split(":")
    with private_home.client.wrap_socket(socket.create_connection((host, port), 60)) as connection:
        connection.sendall(struct.pack(">cI", b"M", 4 * GiB - 1))
        while connection.recv(4096):
            pass
    coordinator.wait_for("limit")
    assert cluster.json("workers") == []
