"""Preparing, writing, publishing and discarding, on every backend."""

import io
import json
import pickle
import random
import subprocess
import sys

import pytest

from aiomr.errors import DataError, UsageError
from aiomr.storage import Output, expand
from tests.cluster import ROOT
from tests.storage.places import write
from tests.storage.test_inputs import read


def test_only_winners_are_published(place):
    output = Output(place / "new/a b+é%/", "job")
    output.prepare(False, [])
    output = pickle.loads(pickle.dumps(output))
    write(output, 0, 0, b"loses first")
    commit_messages = [write(output, 1, 0, b""), write(output, 0, 1, b"wins")]
    write(output, 0, 2, b"loses last")
    assert place.contents("new/a b+é%") == {}

    output.publish(commit_messages, {"job": "job", "counters": {"n": 2**70}})

    assert place.names() == [f"new/a b+é%/{name}" for name in ("_SUCCESS", "part-00000", "part-00001")]
    assert [read(part) for part in output.parts()] == [b"wins", b""]
    assert output.manifest() == json.loads(place.get("new/a b+é%/_SUCCESS"))
    assert output.manifest() == {
        "aiomr_format": 1,
        "job": "job",
        "parts": [{"name": "part-00000", "size": 4}, {"name": "part-00001", "size": 0}],
        "counters": {"n": 2**70},
    }
    assert place.leftovers() == []


def test_an_output_with_no_parts(place):
    assert place.publish("job", []).parts() == expand(place / "out") == []


def test_a_large_part_from_a_writer_that_closes_the_file(place):
    text = random.Random(0).randbytes(9 << 20).hex()
    output, _ = place.stage("job", [])
    part = output.write_part(0, 0)
    with part as file, io.TextIOWrapper(file) as wrapper:
        wrapper.write(text)
        assert file.tell() == len(text)
    output.publish([part.commit_message], {})
    assert place.parts() == [text.encode()]


def test_a_failed_attempt_leaves_nothing(place):
    output, _ = place.stage("job", [])
    before = place.names(), place.leftovers()
    part = output.write_part(0, 0)
    with pytest.raises(ZeroDivisionError), part as file:
        file.write(bytes(9 << 20))
        raise ZeroDivisionError
    assert not hasattr(part, "commit_message")
    assert (place.names(), place.leftovers()) == before


def test_an_attempt_that_outlives_its_job_leaves_nothing(place):
    output, _ = place.stage("job", [])
    with pytest.raises(OSError), output.write_part(0, 0) as file:
        output.discard()
        file.write(b"late")
    with pytest.raises(OSError):
        write(output, 0, 1, b"later")
    assert place.names() == place.leftovers() == []


def test_overwriting(place):
    first = place.publish("first", [b"a", b"b", b"c"])
    with pytest.raises(UsageError, match="--overwrite"):
        place.stage("refused", [])
    failed, commit_messages = place.stage("failed", [b"x"], overwrite=True)
    failed.discard()
    failed.discard()
    with pytest.raises(DataError, match="is gone"):
        failed.publish(commit_messages, {})
    assert [read(part) for part in first.parts()] == [b"a", b"b", b"c"]

    second = place.publish("second", [b"a", b"y"], overwrite=True)
    second.discard()
    first.discard()
    assert place.parts() == [b"a", b"y"]
    assert place.leftovers() == []
    with pytest.raises(DataError, match="does not hold the output of job first"):
        first.parts()


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_empty_directory_is_a_fine_output(place, overwrite):
    place.make_directory("out")
    place.publish("job", [b"a"], overwrite)
    assert place.parts() == [b"a"]


@pytest.mark.parametrize(
    ("published", "name", "message"),
    [
        (False, "out", "is a file"),
        (False, "out/_SUCCESS", "what it did not write"),
        (True, "out/.notes", r"holds \.notes"),
        (True, "out/more/data", "holds more"),
    ],
)
def test_other_files_are_never_overwritten(place, published, name, message):
    if published:
        place.publish("old", [b"old"])
    running, commit_messages = place.stage("running", [b"new"], overwrite=True)
    place.put(name, b"precious")
    with pytest.raises(UsageError, match=message):
        place.stage("refused", [], overwrite=True)
    with pytest.raises(DataError, match=message):
        running.publish(commit_messages, {})
    running.discard()
    assert place.get(name) == b"precious"
    assert place.parts() == [b"old"] * published
    assert place.leftovers() == []


def test_an_output_that_appears_meanwhile_needs_overwrite_too(place):
    slow, commit_messages = place.stage("slow", [b"slow"])
    place.publish("fast", [b"fast"])
    with pytest.raises(DataError, match="while the job ran"):
        slow.publish(commit_messages, {})
    slow.discard()
    assert place.parts() == [b"fast"]
    assert place.leftovers() == []


def test_an_output_may_not_be_or_hold_an_input(place):
    place.publish("old", [b"a"])
    place.put("out-2/in", b"a")
    with pytest.raises(UsageError, match="holds the input"):
        Output(place / "out/", "job").prepare(True, expand(place / "out"))
    with pytest.raises(UsageError, match="is the input"):
        Output(place / "out-2/in", "job").prepare(True, expand(place / "out-2"))
    Output(place / "out", "job").prepare(True, expand(place / "out-2"))


def test_a_lost_part_is_found_before_the_old_output_is_touched(place):
    old = place.publish("old", [b"old"])
    output, commit_messages = place.stage("new", [b"new"], overwrite=True)
    place.lose_staged_parts()
    with pytest.raises(DataError, match="part-00000 is missing"):
        output.publish(commit_messages, {})
    assert [read(part) for part in old.parts()] == [b"old"]


def test_every_part_needs_one_commit_message(place):
    output, commit_messages = place.stage("job", [b"a", b"b"])
    for wrong in (commit_messages[1:], commit_messages[:1] * 2):
        with pytest.raises(ValueError, match="one commit message for each part"):
            output.publish(wrong, {})


KILLED_WHILE_PUBLISHING = """
import os, sys
from aiomr.storage import Output
from aiomr.storage.committers.rename import RenameCommitter
from tests.storage.places import write

def move_aside_and_die(self, move_aside=RenameCommitter._move_old_output_aside):
    move_aside(self)
    os._exit(0)

RenameCommitter._move_old_output_aside = move_aside_and_die
output = Output(sys.argv[1], sys.argv[2])
output.prepare(True, owned=sys.argv[2] != "detached")
written = write(output, 0, 0, b"never published")
if sys.argv[2] == "publishing":
    output.publish([written], {})
"""


def leave_behind(url, job):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_PUBLISHING, url, job], cwd=ROOT, check=True)


def test_the_next_job_cleans_up_after_killed_ones(place, kind):
    place.publish("old", [b"old"])
    leave_behind(place / "out", "writing" if kind == "s3" else "publishing")
    assert place.leftovers()
    with pytest.raises(UsageError, match="exists"):
        Output(place / "out", "next").prepare()
    assert (place.parts(), place.leftovers()) == ([b"old"], [])


def test_a_live_a_detached_or_another_outputs_job_is_not_swept(place):
    long = "x" * 45
    (live := Output(place / f"{long}1", "live")).prepare(owned=True)
    written = [write(live, 0, 0, b"live")]
    leave_behind(place / f"{long}1", "detached")
    leave_behind(place / f"{long}2", "writing")
    before = set(place.leftovers())
    place.stage("next", [], directory=f"{long}1")[0].discard()
    assert set(place.leftovers()) == before
    live.publish(written, {})
    assert place.parts(f"{long}1") == [b"live"]
