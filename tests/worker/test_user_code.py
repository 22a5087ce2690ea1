"""Whatever a job's own code does, from the command line on real daemons."""

import re
import signal

import psutil
import pytest

from tests.cluster import is_gone, rows, wait_until, write_job


@pytest.fixture
def submit(shared_cluster, tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    (tmp_path / "b.txt").write_text("three\nfour\nfive\nsix\n")

    def submit(source, *flags, expect=0):
        job = write_job(tmp_path, source)
        return shared_cluster.run("submit", job, "a.txt", "b.txt", *flags, cwd=tmp_path, expect=expect)

    return submit


def test_a_returned_pair_is_an_error(submit):
    done = submit(
        """
        class J(Job):
            def map(self, offset, line):
                return ("ab", "cd")
        """,
        expect=1,
    )
    assert done.stdout == ""
    assert "map returned the tuple ('ab', 'cd')" in done.stderr
    assert "yield key, value" in done.stderr


@pytest.mark.parametrize("tail", ["return []", "yield line, 1"])
@pytest.mark.parametrize("error", ["StopIteration", "SystemExit", "KeyboardInterrupt"])
def test_an_exception_that_would_end_a_loop_or_a_process_fails_the_job(submit, error, tail):
    done = submit(
        f"""
        class J(Job):
            def map(self, offset, line):
                if line == "four":
                    raise {error}
                {tail}
        """,
        expect=1,
    )
    assert "b.txt at offset 6, with the record 'four'" in done.stderr
    assert f"raise {error}" in done.stderr


def test_a_failure_shows_the_users_own_traceback_once(submit, tmp_path):
    (tmp_path / "helper.py").write_text(
        "class Odd(Exception):\n"
        "    def __init__(self, a, b):\n"
        "        super().__init__(f'{a} is odd')\n"
        "def inspect(line):\n"
        "    if line == 'five':\n"
        "        raise Odd(line, lambda: 0)\n"
    )
    stderr = submit(
        """
        import helper
        class J(Job):
            reduce = Sum
            def map(self, offset, line):
                helper.inspect(line)
                yield line, 1
        """,
        expect=1,
    ).stderr
    assert (
        "map failed on b.txt at offset 11, with the record 'five':\n"
        "Traceback (most recent call last):\n"
        f'  File "{tmp_path}/job.py", line 6, in map\n'
        "    helper.inspect(line)\n"
        f'  File "{tmp_path}/helper.py", line 6, in inspect\n'
        "    raise Odd(line, lambda: 0)\n"
        "helper.Odd: five is odd\n"
    ) in re.sub(r" +[~^]+\n", "", stderr)  # Python 3.13 underlines calls
    assert (stderr.count("Traceback"), stderr.count('File "')) == (1, 2)


@pytest.mark.parametrize(
    ("hook", "where"),
    [
        ("reduce(self, key, values)", "reduce failed on the key 'k'"),
        ("combine(self, key, values)", "combine failed on the key 'k'"),
        ("map_setup(self)", "map_setup failed"),
        ("map_cleanup(self)", "map_cleanup failed"),
        ("reduce_setup(self)", "reduce_setup failed"),
        ("reduce_cleanup(self)", "reduce_cleanup failed"),
    ],
)
def test_a_failure_names_its_hook(submit, hook, where):
    done = submit(
        f"""
        class J(Job):
            reduce = Sum
            def map(self, offset, line):
                yield "k", 1
            def {hook}:
                1 / 0
        """,
        expect=1,
    )
    assert f"{where}:\nTraceback" in done.stderr
    assert "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize(
    ("death", "name"),
    [
        ("ctypes.string_at(0)", "SIGSEGV"),
        # Killed from outside while it grows, as for memory.
        ("grow_until_killed()", "SIGKILL"),
    ],
)
def test_a_dead_task_process_shows_its_signal_and_stack_and_the_worker_lives(
    submit, shared_cluster, death, name
):
    before = shared_cluster.json("workers")
    done = submit(
        f"""
        import ctypes, os, subprocess, time
        def doomed():
            {death}
        class J(Job):
            def map(self, offset, line):
                doomed()
        def grow_until_killed():
            subprocess.Popen(["sh", "-c", "sleep 1; kill -9 $PPID"])
            hoard = []
            while True:
                hoard.append(bytes(1000))
                time.sleep(0.01)
        """,
        expect=1,
    )
    assert name in done.stderr
    assert 'job.py", line 7, in map' in done.stderr
    assert "in doomed" in done.stderr
    assert [w["id"] for w in shared_cluster.json("workers")] == [w["id"] for w in before]


def test_prints_go_to_stderr_capped_and_leave_the_result_alone(submit):
    done = submit(
        """
        import os
        print("at import")
        os.write(1, b"raw at import\\n")
        class J(Job):
            def map(self, offset, line):
                print("mapping", line)
                if line == "six":
                    os.write(1, b"x" * 1_000_000)
                yield line, offset
        """
    )
    assert done.stdout == "one\t0\ntwo\t4\nthree\t0\nfour\t6\nfive\t11\nsix\t16\n"
    for expected in "\nraw at import\n", "mapping one\n", "mapping six\n", "more output was dropped":
        assert done.stderr.count(expected) == 1
    assert len(done.stderr) < 70_000


def test_each_submit_uses_its_own_version_of_a_sibling_module(submit, tmp_path):
    source = """
        import tag
        class J(Job):
            reduce = Sum
            def map(self, offset, line):
                from package.late import SUFFIX
                yield tag.TAG + SUFFIX, 1
        """
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").touch()
    (tmp_path / "package/late.py").write_text("from deepest import SUFFIX")
    for version in "first", "second":
        (tmp_path / "tag.py").write_text(f"TAG = {version!r}")
        (tmp_path / "deepest.py").write_text(f"SUFFIX = '-{version}'")
        assert submit(source).stdout == f"{version}-{version}\t6\n"


@pytest.mark.parametrize(
    "made_by", ["threading.Thread()", "__import__('socket').socket()", "open(__file__)", "open('log', 'w')"]
)
def test_a_global_that_cannot_travel_is_named_at_submit(submit, made_by):
    done = submit(
        f"""
        import threading
        RESOURCE = {made_by}
        def use():
            return RESOURCE
        class J(Job):
            def map(self, offset, line):
                use()
        """,
        expect=2,
    )
    assert "the global RESOURCE" in done.stderr
    assert "map_setup" in done.stderr


@pytest.mark.parametrize("module", ["random", "numpy.random"])
def test_each_task_draws_its_own_random_numbers(submit, module):
    done = submit(
        f"""
        from {module} import random
        class J(Job):
            def map_setup(self):
                yield self.task.index, random()
            def map(self, offset, line):
                pass
        """,
        *("--split-size", 4),
    )
    draws = [draw for _, draw in rows(done.stdout)]
    assert len(set(draws)) == len(draws) == 7


def test_state_lasts_for_one_attempt_and_only_accepted_attempts_count(submit):
    done = submit(
        """
        class J(Job):
            seen = []
            def map(self, offset, line):
                self.seen.append(line)
                self.task.count("lines")
                self.task.count("half", 0.5)
            def map_cleanup(self):
                assert self.task.attempt > 0
                yield self.task.input_file, len(self.seen)
        """,
        *("--split-size", 20),
    )
    assert done.stdout == "a.txt\t2\nb.txt\t4\n"
    for expected in "lines: 6\n", "half: 3.0\n", "2 failed attempts":
        assert expected in done.stderr


def test_no_descendant_survives_a_worker_that_is_killed(cluster, tmp_path):
    job = write_job(
        tmp_path,
        """
        import subprocess, time
        class J(Job):
            def map(self, offset, line):
                subprocess.Popen(["sleep", "600"])
                subprocess.Popen(["sleep", "600"], start_new_session=True)
                print("started")
                time.sleep(600)
        """,
    )
    cluster.start_coordinator()
    worker = cluster.start_worker("w")
    cluster.submit_in_background(job, job).wait_for("started")
    descendants = worker.descendants()
    assert [process.name() for process in descendants].count("sleep") == 2
    worker.signal(signal.SIGKILL)
    wait_until(lambda: all(map(is_gone, descendants)), "the descendants to end")


def test_an_idle_worker_outlives_its_fork_server(cluster, tmp_path):
    job = write_job(tmp_path, "\nclass J(Job): reduce = Identity")
    cluster.start_coordinator()
    [forks] = psutil.Process(cluster.start_worker("w").popen.pid).children()
    forks.kill()
    wait_until(lambda: is_gone(forks))
    assert cluster.run("submit", job, "-", input="x\n").stdout == "0\tx\n"


@pytest.mark.parametrize(
    ("flags", "switch", "frames"), [([], "1", "2"), (["--profile"], "1", "6"), ([], "0", "6")]
)
def test_a_short_map_runs_in_one_frame_for_each_file_unless_profiled_or_switched_off(
    submit, monkeypatch, flags, switch, frames
):
    monkeypatch.setenv("AIOMR_LOOP_FUSION", switch)
    done = submit(
        """
        import sys

        def caller():
            return sys._getframe(1)

        class J(Job):
            def map_setup(self):
                self.frames = set()

            def map(self, offset, line):
                self.frames.add(caller())
                yield from ()

            def map_cleanup(self):
                yield None, len(self.frames)
        """,
        *flags,
    )
    assert done.stdout.split() == [frames]


def test_no_record_is_skipped_for_what_the_shuffle_can_carry(submit):
    source = """
        class J(Job):
            def map(self, offset, line):
                yield Desc(len(line)), {line: 1}.keys()

            def reduce(self, size, views):
                yield size, " ".join(word for view in views for word in view)
        """
    assert submit(source, "--skip-bad-records", 10).stdout == "5\tthree\n4\tfour five\n3\tone two six\n"
