"""Choosing a job, its parameters and its runner; and what the terminal shows."""

import json
import os
import pty
import signal
import subprocess
from contextlib import suppress

import pytest

from tests.cluster import AIOMR, Process, aiomr, is_gone, manifest, read_parts, wait_until, write_job

ECHO = """
from __future__ import annotations
from pathlib import Path
from typing import ClassVar
from aiomr import Job, JSONLines
class Echo(Job):
    output_format = JSONLines(keys=False)
    name: str
    count: int = 1
    rate: float = 0.5
    loud: bool = False
    limit: int | None = 3
    tags: list[str] = []
    table: Path | None = None
    _private: int = 0
    CONSTANT: ClassVar[int] = 0
    def map(self, offset, line):
        table = self.table and self.table.read_text()
        yield None, [self.name, self.count, self.rate, self.loud, self.limit, self.tags, table]
"""

GATED = """
import os, time
class Gated(Job):
    reduce = Identity
    def map(self, offset, gate):
        print("[bold]waiting")
        while not os.path.exists(gate):
            time.sleep(0.01)
        yield "opened", None
"""


def echo(tmp_path, *assignments, expect=0):
    (tmp_path / "echo.py").write_text(ECHO)
    flags = [word for assignment in assignments for word in ("-p", assignment)]
    return aiomr("submit", "echo.py", "-", "--inline", *flags, input="x", cwd=tmp_path, expect=expect)


def test_parameters_are_converted_by_their_annotations(tmp_path):
    (tmp_path / "table.txt").write_text("side data")
    assignments = "name=007", "count=2", "rate=1", "loud=Yes", "limit=none", 'tags=["a=b"]', "table=table.txt"
    assert json.loads(echo(tmp_path, *assignments).stdout) == [
        "007",
        2,
        1.0,
        True,
        None,
        ["a=b"],
        "side data",
    ]


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ((), "needs the parameter 'name'"),
        (("nmae=x",), "Its parameters are: name, count, rate, loud, limit, tags, table."),
        (("name=x", "count=1.5"), "count cannot be '1.5'"),
        (("name=x", "loud=maybe"), "true or false"),
        (("name=x", "tags=a"), "Give JSON"),
        (("name=x", 'tags="the"'), "Give JSON that fits list[str]"),
        (("name=x", "table=missing"), "no file or directory"),
        (("name",), "NAME=VALUE"),
    ],
)
def test_bad_parameters_are_refused(tmp_path, assignments, message):
    assert message in echo(tmp_path, *assignments, expect=2).stderr


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        ("class A(Job): pass\nclass B(Job): pass", ["job.py", "-"], "It has: A, B."),
        ("class A(Job): pass", ["job.py:C", "-"], "no job called C"),
        ("x = 1", ["job.py", "-"], "has no job"),
        ("x = (", ["job.py", "-"], "SyntaxError"),
        ("import no_such_module", ["job.py", "-"], 'job.py", line 2'),
        ("def main(client, inputs): pass", ["job.py"], "not async"),
        ("async def main(client, inputs): return client.run(Job(), [])", ["job.py"], "never awaited"),
        ("async def main(c, inputs): await c.run(Job(), [c.run(Job(), [])])", ["job.py"], "never awaited"),
        ("async def main(client, inputs, gap=1): pass", ["job.py", "-p", "gap=2"], "after a `*`"),
        ("class A(Job): gap = 1", ["job.py", "-p", "gap=2"], "must be annotated"),
        ("class A(Job):\n def __init__(self, n): pass", ["job.py"], "In place of __init__"),
        ("class A(Job): pass", ["other.py"], "Cannot read the job file"),
        ("class A(Job): pass", ["job.py"], "has no input"),
        ("class A(Job): pass", ["job.py", "missing.txt"], "does not exist"),
        ("class A(Job): reduce, reducers = Sum, 2", ["job.py", "-", "--reducers", "3"], "pins reducers = 2"),
        ("class A(Job): reduce = Sum", ["job.py", "-", "--reducers", "0"], "1 or more"),
        ("class A(Job): pass", ["job.py", "-", "--memory", "lots"], "64MB"),
        ("class A(Job): pass", ["job.py", "-", "--local", "--inline"], "only one place"),
        ("class A(Job): pass", ["job.py", "job.py", "--detach", "-o", "out"], "Cannot --detach"),
    ],
)
def test_wrong_usage_exits_with_2(tmp_path, source, arguments, message):
    write_job(tmp_path, "\n" + source)
    done = aiomr("submit", *arguments, cwd=tmp_path, expect=2)
    assert message in done.stderr
    assert "aiomr/" not in done.stderr
    assert (done.stdout, os.listdir(tmp_path)) == ("", ["job.py"])


def test_an_input_parameter_keeps_its_defaults_format(tmp_path):
    source = """
        class Users(Job):
            users: Input = Input("default.csv", CSV())
            def map(self, offset, line):
                return [(row["id"], row["name"]) for _, row in self.users]
        """
    (tmp_path / "other.csv").write_text("id,name\n7,x\n")
    done = aiomr("submit", write_job(tmp_path, source), "-", "-p", "users=other.csv", input="x", cwd=tmp_path)
    assert done.stdout == "7\tx\n"


def test_an_absent_coordinator_is_an_error_and_no_reason_to_run_elsewhere(tmp_path):
    job = write_job(tmp_path, "\nclass A(Job): pass")
    done = aiomr("submit", job, job, env=os.environ | {"AIOMR_CONNECT": "127.0.0.1:1"}, expect=1)
    assert "Cannot reach 127.0.0.1:1: connection refused" in done.stderr


def test_a_workflow_gets_its_parameters_and_its_result_is_saved_or_printed(shared_cluster, tmp_path):
    job = write_job(
        tmp_path,
        """
        class Double(Job):
            inputs = "numbers.txt"
            def map(self, key, value):
                self.task.count("doubled")
                yield key, 2 * int(value)
        async def main(client, inputs, *, times: int = 1):
            print("starting")
            for _ in range(times):
                inputs = await client.run(Double(), inputs)
            return inputs
        """,
    )
    (tmp_path / "numbers.txt").write_text("1\n5\n")
    assert shared_cluster.run("submit", job).stdout == "0\t2\n2\t10\n"
    shared_cluster.run("submit", job, "-p", "times=3", "-o", tmp_path / "out")
    assert read_parts(tmp_path / "out") == "0\t8\n2\t40\n"
    assert manifest(tmp_path / "out")["counters"] == {"doubled": 2}
    assert "starting" not in shared_cluster.run("submit", job, "-o", tmp_path / "out", expect=2).stderr
    assert shared_cluster.run("submit", f"{job}:Double", "-", input="4").stdout == "0\t8\n"


def test_a_workflows_parameter_without_an_annotation_takes_its_defaults_type(shared_cluster, tmp_path):
    job = write_job(
        tmp_path,
        """
        from pathlib import Path
        async def main(client, inputs, *, table=Path("old.txt"), times=1, label=None):
            print("given", table.stem, times + 1, label.upper())
        """,
    )
    done = shared_cluster.run("submit", job, "-p", "table=new.txt", "-p", "times=2", "-p", "label=x")
    assert "given new 3 X" in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("place", ["--local", "--inline", "--connect"])
def test_an_interrupt_cancels_the_job_and_leaves_nothing(shared_cluster, tmp_path, place, number):
    for name in "tmp", "results":
        (tmp_path / name).mkdir()
    (tmp_path / "in").write_text(str(tmp_path / "never"))
    flags = [place, shared_cluster.address] if place == "--connect" else [place]
    submit = Process(
        *(tmp_path / "log", "submit", write_job(tmp_path, GATED), tmp_path / "in", *flags),
        *("-o", tmp_path / "results/out"),
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
    )
    try:
        submit.wait_for("waiting")
        descendants = submit.descendants()
        submit.signal(number)
        assert "Traceback" not in submit.wait(expect=130).log
    finally:
        submit.kill()
    assert all(map(is_gone, descendants))
    assert os.listdir(tmp_path / "tmp") == os.listdir(tmp_path / "results") == []
    if place == "--connect":
        assert shared_cluster.json("jobs")[-1]["state"] == "cancelled"


def test_what_a_killed_submit_leaves_is_swept_by_the_next(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "in").write_text(str(tmp_path / "gate"))
    arguments = "submit", write_job(tmp_path, GATED), tmp_path / "in"
    environment = os.environ | {"TMPDIR": str(tmp_path / "tmp")}
    submit = Process(tmp_path / "log", *arguments, env=environment)
    submit.wait_for("waiting")
    descendants = submit.descendants()
    submit.kill()
    wait_until(lambda: all(map(is_gone, descendants)))
    assert os.listdir(tmp_path / "tmp")
    (tmp_path / "gate").touch()
    aiomr(*arguments, env=environment)
    assert os.listdir(tmp_path / "tmp") == []


def test_progress_is_plain_lines_in_a_log(tmp_path):
    (tmp_path / "in").write_text(str(tmp_path / "gate"))
    submit = Process(tmp_path / "log", "submit", write_job(tmp_path, GATED), tmp_path / "in")
    try:
        submit.wait_for(r"Gated: map 0% \(0/1\), reduce 0% \(0/1\)\n")
    finally:
        (tmp_path / "gate").touch()
    assert "\x1b" not in submit.wait().log
    for expected in "Gated finished in", "1 task, 1 record in", "shuffle  1 pair":
        assert expected in submit.log


def test_progress_is_bars_on_a_terminal(tmp_path):
    (tmp_path / "in").write_text(str(tmp_path / "gate"))
    screen, terminal = pty.openpty()
    command = [*AIOMR, "submit", write_job(tmp_path, GATED), tmp_path / "in"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal, env=environment) as submit:
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while piece := os.read(screen, 4096):
                shown += piece
                if b"0/1 tasks, 1 running" in shown:
                    (tmp_path / "gate").touch()
        os.close(screen)
        assert (submit.stdout.read(), submit.wait()) == (b"opened\n", 0)
    for expected in "━", "Gated map", "[bold]waiting", "Gated finished":
        assert expected.encode() in shown


def test_inline_stops_at_a_breakpoint(tmp_path):
    job = write_job(tmp_path, "\nclass J(Job):\n def map(self, _, line):\n  breakpoint()\n  yield line, 1")
    (tmp_path / "in").write_text("needle")
    done = aiomr("submit", job, tmp_path / "in", "--inline", input="p line.upper()\nc\n")
    assert ("NEEDLE" in done.stderr, done.stdout) == (True, "needle\t1\n")


@pytest.mark.parametrize(("flags", "expected"), [([], "beside the job"), (["-p", "side=side.txt"], "here")])
def test_an_input_parameters_default_is_relative_to_the_jobs_file(tmp_path, flags, expected):
    (home := tmp_path / "jobs [1]").mkdir()
    (home / "side.txt").write_text("beside the job")
    (tmp_path / "side.txt").write_text("here")
    job = write_job(
        home,
        """
        class J(Job):
            side: Input = Input("side.txt")
            def map(self, offset, line):
                return [(None, text) for _, text in self.side]
        """,
    )
    assert aiomr("submit", job, "-", *flags, input="x", cwd=tmp_path).stdout == f"{expected}\n"


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        ("set[str]", '["a"]', "{'a'}"),
        ("dict[int, str]", '{"1": "a"}', "{1: 'a'}"),
        ("tuple[int, float] | None", "[1, 2]", "(1, 2.0)"),
        ("Job", '{"a": [1]}', "{'a': [1]}"),
        ("int | list", "[1]", "[1]"),
    ],
)
def test_json_takes_the_form_of_its_annotation(tmp_path, annotation, text, expected):
    source = f"\nclass J(Job):\n p: {annotation}\n def map(self, *_): yield None, repr(self.p)"
    done = aiomr("submit", write_job(tmp_path, source), "-", "--inline", "-p", f"p={text}", input="x")
    assert done.stdout == f"{expected}\n"


def test_a_process_that_an_inline_job_forks_dies_of_sigterm(tmp_path):
    job = write_job(
        tmp_path,
        """
        import multiprocessing, signal

        class Forks(Job):
            def map(self, offset, line):
                (child := multiprocessing.get_context("fork").Process(target=signal.pause)).start()
                child.terminate()
                child.join()
                yield None, child.exitcode
        """,
    )
    assert aiomr("submit", job, "-", "--inline", input="go").stdout == "-15\n"
