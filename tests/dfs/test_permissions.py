"""Owners and modes, from the command line and in jobs. The simulator checks the rules themselves."""

import json
import os
import random
import subprocess

import pytest

from aiomr.dfs.access import parse_mode
from aiomr.errors import UsageError
from aiomr.protocol.users import User, current_user
from tests.cluster import EXAMPLES, write_job
from tests.failures.gated_job import GatedJob

WORDCOUNT = EXAMPLES / "wordcount.py"


@pytest.fixture
def run(store):
    """Runs a command as a user, and gives what it printed. Ann has a directory that others may only read."""

    def run(user, command, *arguments, expect=0, **options):
        environment = os.environ | {
            "AIOMR_USER": {"ann": "ann:crew", "ben": "ben:shore,crew"}.get(user, user)
        }
        done = store.run(*command.split(), *arguments, expect=expect, env=environment, **options)
        return done.stdout + done.stderr

    store.launch(1)
    run("ann", "fs mkdir ann")
    run("ann", "fs chmod 755 ann")
    run("ann", "fs put - ann/in/words", input="ebb flood ebb\n")
    return run


def access(run, path):
    [entry] = json.loads(run(current_user().name, "fs ls -d --json", path))
    return f"{entry['mode']} {entry['owner']}:{entry['group']}"


def test_commands_name_the_user_the_path_and_the_right(run, store, tmp_path):
    assert [line.split()[:3] for line in run("cy", "fs ls -lR").splitlines()] == [
        ["drwxr-xr-x", "ann", "crew"],
        ["drwxr-xr-x", "ann", "crew"],
        ["-rw-r--r--", "ann", "crew"],
    ]
    assert run("cy", "fs cat ann/in") == "ebb flood ebb\n"
    store.put("open", b"")
    for command, reason in {
        "fs rm -r open ann": "cy has no write permission on aiomr://ann (drwxr-xr-x ann:crew)",
        "fs put - ann/in/words --overwrite": "cy has no write permission on aiomr://ann/in/words (",
        "fs append - ann/in/words": "cy has no write permission on aiomr://ann/in/words (",
        "fs mv open ann/in/words --overwrite": "cy has no write permission on aiomr://ann/in/words (",
        "fs mv ann/in mine": "cy has no write permission on aiomr://ann (",
        "fs mkdir ann/a/b": "cy has no write permission on aiomr://ann (",
        "fs chmod -R a+w ann": "cy does not own aiomr://ann (",
    }.items():
        assert reason in run("cy", command, expect=2)
    assert store.names() == ["ann", "ann/in", "ann/in/words", "open"]

    assert "alone may change an owner" in run("ann", "fs chown ben ann", expect=2)
    assert "ann is not in the group shore" in run("ann", "fs chown :shore ann", expect=2)
    run("ann", "fs chmod -R g+w,o= ann")
    run("ben", "fs append - ann/in/words", input="neap\n")
    assert "cy has no execute permission on aiomr://ann (" in run("cy", "fs get ann/in", tmp_path, expect=2)
    listed = run("cy", "fs ls -R", expect=1)
    assert "aiomr://open" in listed and "cy has no read or execute permission on aiomr://ann (" in listed
    assert "no read or execute permission" in run("cy", "fs get /", tmp_path / "all", expect=2)
    assert "no read or execute permission" in run("cy", "fs backup", tmp_path / "names", expect=2)

    run("ben", "fs put - ann/in/bens")
    assert "Changed the other 1 path" in run("ann", "fs chmod 660 ann/in/*", expect=2)
    store.fs("chown", "-R", "cy:shore", "ann/in")
    store.fs("chmod", "+t", "/")
    store.coordinator.kill()
    store.revive_coordinator()
    assert access(run, "ann/in/words") == "660 cy:shore"
    assert "has the sticky bit" in run("cy", "fs rm open", expect=2)


def test_a_job_acts_as_its_submitter_and_is_refused_before_it_starts(run, store, tmp_path):
    run("ann", "submit", WORDCOUNT, "aiomr://ann/in", "-o", "aiomr://counts", "--cache", "aiomr://ann/cache")
    run("ann", "fs chmod -R go-w counts")
    assert access(run, "counts/part-00000") == "644 ann:crew"
    for flags, reason in {
        ("-o", "aiomr://ann/out"): "cy has no write permission on aiomr://ann (",
        ("-o", "aiomr://counts", "--overwrite"): "cy has no write permission on aiomr://counts (",
    }.items():
        assert reason in run("cy", "submit", WORDCOUNT, "aiomr://ann/in", *flags, expect=2)
    assert [job["owner"] for job in store.json("jobs")] == ["ann"]
    assert "ann" in store.run("jobs").stdout.split()

    said = run("cy", "submit", WORDCOUNT, "aiomr://ann/in", "--cache", "aiomr://ann/cache")
    assert "all of it came from the cache" in said
    assert "cy has no write permission on aiomr://ann/cache/WordCount (" in said
    run("ann", "fs chmod 600 ann/in/words")
    said = run("cy", "submit", WORDCOUNT, "aiomr://ann/in", "--cache", "aiomr://ann/cache", expect=2)
    assert "cy has no read permission on aiomr://ann/in/words (" in said

    run("ann", "fs chmod o= counts/part-*")
    run("ann", "submit", WORDCOUNT, "aiomr://ann/in", "-o", "aiomr://counts", "--overwrite", "--reducers", 2)
    assert [access(run, f"counts/part-0000{n}") for n in (0, 1)] == ["640 ann:crew"] * 2
    assert (access(run, "counts"), access(run, "counts/_SUCCESS")) == ("755 ann:crew", "644 ann:crew")

    peek = """
    class Peek(Job):
        def map(self, key, line):
            yield from Input("aiomr://ann/in/words")

    async def main(client, inputs):
        return await client.run(Peek(), [(0, "")])
    """
    job = write_job(tmp_path, peek)
    store.fs("chmod", "755", "/")  # temporary results need no right to it
    assert "ebb flood ebb" in run("ann", "submit", job)
    assert "cy has no read permission" in run("cy", "submit", job, expect=1)
    for user, status in ("ann", 0), ("cy", 1):
        workflow = run(user, "submit", job, "--detach").split()[0]
        run(user, "wait", workflow, expect=status)
    assert [job["owner"] for job in store.json("jobs")[-2:]] == ["ann", "cy"]


def test_an_output_that_is_narrowed_while_its_job_runs_stays_narrow(run, store, tmp_path):
    job = GatedJob(store, tmp_path / "job", 1, 1)
    job.output = "aiomr://out"
    run("ann", "submit", *job.arguments())
    job.hold("reduce-*")
    job_id = run("ann", "submit", *job.arguments("--overwrite", "--detach")).split()[0]
    run("ann", "fs chmod -R go= out")
    job.release()
    run("ann", "wait", job_id)
    assert (access(run, "out"), access(run, "out/part-00000")) == ("700 ann:crew", "600 ann:crew")


def test_modes_change_as_chmod_changes_them(tmp_path):
    draw, paths = random.Random(0), (tmp_path / "file", tmp_path / "directory")
    paths[0].touch(), paths[1].mkdir()
    for _ in range(100):
        clauses = (
            draw.choice(["u", "g", "o", "a", "go"])
            + "".join(draw.choice("+-=") + "".join(draw.sample("rwx", draw.randint(0, 3))) for _ in range(2))
            for _ in range(draw.randint(1, 3))
        )
        text, before = (
            draw.choice([",".join(clauses)] * 3 + [f"{draw.randrange(0o2000):04o}"]),
            draw.randrange(0o1000),
        )
        for path in paths:
            path.chmod(before)
        subprocess.run(["chmod", text, *paths], check=True)
        for path in paths:
            assert parse_mode(text).applied(before, path.is_dir()) == path.stat().st_mode & 0o1777, text
    paths[1].chmod(0o700)
    assert [parse_mode("a=rX").applied(0o700, is_directory) for is_directory in (False, True)] == [
        0o444,
        0o555,
    ]
    for text in "", "8", "75", "4755", "u", "u+s", "rw", "u+r,":
        with pytest.raises(UsageError, match="is not a mode"):
            parse_mode(text)


def test_who_a_client_is(monkeypatch):
    def said(*flags):
        return subprocess.run(["id", *flags], capture_output=True, text=True).stdout.split()

    monkeypatch.delenv("AIOMR_USER", raising=False)
    assert ([current_user().name], set(current_user().groups)) == (said("-un"), set(said("-Gn")))
    for setting, user in {
        "root": User("root", tuple(said("-Gn", "root"))),
        "root:": User("root"),
        "no such account": User("no such account"),
        "ann:crew,shore": User("ann", ("crew", "shore")),
    }.items():
        monkeypatch.setenv("AIOMR_USER", setting)
        assert current_user() == user
    for setting in ":crew", "ann:a,,b", "a\nb", " ann", "a" * 256:
        monkeypatch.setenv("AIOMR_USER", setting)
        with pytest.raises(UsageError, match="AIOMR_USER cannot be"):
            current_user()
