"""What `skip_bad_records` may skip, and how it holds a record's pairs."""

import errno
import os
import signal
import sqlite3
import tracemalloc
from contextlib import closing
from urllib.error import URLError

import pytest

from aiomr import ClusterError, Job, run
from aiomr.protocol.model import AttemptId
from aiomr.tasks.assignment import Assignment
from aiomr.tasks.bad_records import BadRecordSkipper
from aiomr.tasks.held_pairs import MAX_HELD
from aiomr.tasks.side_spools import SideSpools


def fail(error):
    raise error


def os_error(code):
    return OSError(code, os.strerror(code))


def disguise(error):
    try:
        raise error
    except Exception:
        raise ValueError("cannot parse") from None


def fill_a_database():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript("pragma max_page_count = 2; create table t as select zeroblob(100000)")


FAULTS = {
    "full disk": lambda: fail(os_error(errno.ENOSPC)),
    "no descriptors": lambda: fail(os_error(errno.EMFILE)),
    "no processes": lambda: fail(os_error(errno.EAGAIN)),
    "no threads": lambda: fail(RuntimeError("can't start new thread")),
    "no memory": lambda: bytearray(2**60),
    "no store": lambda: fail(ClusterError("The coordinator does not answer.")),
    "full database": fill_a_database,
    "disguised": lambda: disguise(MemoryError()),
    "as an argument": lambda: fail(URLError(os_error(errno.ENOBUFS))),
    "in a group": lambda: fail(ExceptionGroup("", [KeyError(), os_error(errno.EIO)])),
}


@pytest.fixture
def skipped():
    return []


@pytest.fixture
def skipping(tmp_path, skipped):
    assignment = Assignment(AttemptId("job", "map", 0, 0), "worker", str(tmp_path))
    return lambda function: BadRecordSkipper(
        function, lambda *why: skipped.append(why), SideSpools(tmp_path), assignment
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_of_the_machine_is_not_skipped(skipping, skipped, fault):
    skipper = skipping(lambda *_: FAULTS[fault]())
    with pytest.raises(Exception):  # noqa: B017
        skipper(0, "good")
    assert skipped == []


def test_a_record_that_names_a_missing_file_is_skipped(skipping, skipped, tmp_path):
    skipper = skipping(lambda _, name: (tmp_path / name).read_text())
    assert (skipper(0, "missing"), len(skipped)) == (None, 1)


class FailsAtFirst(Job):
    how: str

    def map(self, key, value):
        if key == 1 and self.task.attempt == 0:
            if self.how == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            raise MemoryError if self.how == "memory" else OSError(errno.ENOSPC, "No space left on device")
        yield key, value


@pytest.mark.parametrize("how", ["memory", "disk", "killed"])
def test_the_attempt_is_retried_and_every_record_is_kept(how):
    pairs = list(enumerate("abc"))
    result = run(FailsAtFirst(how=how), pairs, slots=1, skip_bad_records=5)
    assert (list(result), result.stats["skipped_records"], result.stats["failed_attempts"]) == (pairs, 0, 1)


def test_one_records_many_pairs_wait_on_disk(skipping):
    def expand(count, is_bad):
        reused = []
        for n in range(count):
            reused[:] = [b"%08d" % n * 10_000]
            yield n, reused
        assert not is_bad

    skipper, count = skipping(expand), 10 * MAX_HELD // 80_000
    assert skipper(count, True) is None
    tracemalloc.start()
    try:
        assert [n for n, value in skipper(count, False) if value == [b"%08d" % n * 10_000]] == [*range(count)]
        assert tracemalloc.get_traced_memory()[1] < 2 * MAX_HELD
    finally:
        tracemalloc.stop()
