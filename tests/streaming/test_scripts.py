"""Scripts that report, fail or misbehave."""

from pathlib import Path

import psutil
import pytest

from tests.cluster import is_gone, manifest, read_parts, wait_until

MUCH = b"".join(b"%06d\t%b\n" % (n, b"x" * 100) for n in range(20_000))  # far more than a pipe holds
INLINE = ["--inline"]


@pytest.fixture(params=["-mapper", "-combiner", "-reducer"])
def role(request):
    return request.param


def script(source, role="-mapper"):
    """The options that run these shell commands in a role."""
    Path("script.sh").write_text(f"#!/bin/sh\n{source}\n")
    return role, "script.sh", "-file", "script.sh", *(("-mapper", "cat") if role != "-mapper" else ())


def processes(path):
    pids = map(int, Path(path).read_text().split())
    return [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]


def test_exiting_early_is_success(stream, role):
    assert stream(*script("head -n 2", role), data=MUCH).stdout == b"".join(MUCH.splitlines(True)[:2])


def test_writing_much_without_reading(stream, role):
    done = stream(*script("seq 100000 199999", role), data=MUCH)
    assert done.stdout == b"".join(b"%d\t\n" % n for n in range(100_000, 200_000))


def test_closing_the_output_and_reading_on(stream):
    done = stream(*script("echo early; exec >&-; wc -l >&2"), data=MUCH)
    assert done.stdout == b"early\t\n"
    assert "20000" in done.stderr


@pytest.mark.parametrize("flood", ["yes noise", "cat /dev/zero"], ids=["lines", "one-line"])
def test_flooding_stderr(stream, flood):
    source = f"{flood} | head -c 20000000 >&2; cat; printf '\\nreporter:counter:a,b,1\\n' >&2"
    stream(*script(source), "-output", "out", data=MUCH)
    assert read_parts("out").encode() == MUCH
    assert manifest("out")["counters"] == {"a.b": 1}


@pytest.mark.parametrize(
    "source",
    ["wait", "cat; exec >&- 2>&-; wait", "while :; do echo noise >&2; done"],
    ids=["never-reads", "never-exits", "endless-stderr"],
)
def test_a_stuck_script_is_ended_with_its_children(stream, tmp_path, source):
    words = script(f"sleep 600 >/dev/null 2>&1 & echo $$ $! > {tmp_path}/pids; {source}")
    done = stream(*words, "-D", "mapred.task.timeout=700", data=MUCH, where=INLINE, expect=1)
    assert "`script.sh` has read nothing and written nothing for 0.7 s" in done.stderr
    wait_until(lambda: all(map(is_gone, processes("pids"))), "the script's end")


def test_a_stuck_attempt_is_retried(stream):
    words = script("case $mapreduce_task_attempt_id in *_0) exec sleep 600;; esac; cat", "-reducer")
    stream(*words, "--task-timeout", 1, "-output", "out", data=MUCH)
    assert read_parts("out").encode() == MUCH
    assert manifest("out")["stats"]["failed_attempts"] >= 1


def test_a_process_left_holding_the_output(stream, tmp_path):
    done = stream(*script(f"sleep 600 & echo $! > {tmp_path}/pids"), "--task-timeout", 1, data=b"a", expect=1)
    assert "left a process that holds its input or output open" in done.stderr
    wait_until(lambda: all(map(is_gone, processes("pids"))), "the end of what the script left")


def test_status_lines_keep_a_script_alive(stream):
    source = "for i in $(seq 15); do echo reporter:status:step $i >&2; sleep 0.1; done; cat"
    done = stream(*script(source), "--task-timeout", 1, data=b"a\t1\n", where=INLINE)
    assert done.stdout == b"a\t1\n"


def test_a_failed_attempt_is_retried_and_counted_once(stream, role):
    source = """awk '{ print; print "reporter:counter:Lines,seen,2" > "/dev/stderr" }'
        case $mapreduce_task_attempt_id in *_0) exit 3;; esac"""
    stream(*script(source, role), "-output", "out", data=b"b\t2\na\t1\n")
    assert read_parts("out") == "a\t1\nb\t2\n"
    assert manifest("out")["counters"] == {"Lines.seen": 4}
    assert manifest("out")["stats"]["failed_attempts"] == 1


def test_a_failure_shows_the_status_and_stderr(stream):
    source = "echo reporter:status:loading >&2; echo reporter:counter:x >&2; printf 'no model' >&2; exit 3"
    done = stream(*script(source), "-output", "out", data=MUCH, expect=1)
    for part in "The mapper `script.sh` exited with status 3, on in.", "status: loading", "no model":
        assert part in done.stderr
    assert "Neither counter:GROUP,NAME,AMOUNT nor status:TEXT: counter:x" in done.stderr
    assert "Traceback" not in done.stderr
    assert not Path("out").exists()


def test_the_exit_status_can_be_ignored(stream):
    words = "-mapper", "grep z", "-D", "stream.non.zero.exit.is.failure=false"
    assert stream(*words, data=b"a\n").stdout == b""


@pytest.mark.parametrize(
    ("mapper", "complaint"),
    [
        ("no-such-program", "Ship no-such-program with -file"),
        ("cat | sort", "No shell reads the command"),
        ("cat /dev/zero", "has passed a limit, on in.\nIts output has a line over the limit"),
        ("sh in", "Ship in with -file"),
        ("sh -c 'kill -9 $$'", "was killed by signal 9"),
    ],
)
def test_a_failure_says_what_to_do(stream, mapper, complaint):
    assert complaint in stream("-mapper", mapper, data=b"a\n", where=INLINE, expect=1).stderr
