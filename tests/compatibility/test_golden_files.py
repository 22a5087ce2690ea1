"""What each release stored opens, whole, today."""

import shutil
import sys
from datetime import date

import pytest

import aiomr
from aiomr import TSV, Desc, Input, JSONLines, Lines, Records, Sum
from aiomr.protocol.users import current_user
from tests.cluster import EXAMPLES, manifest, wait_until
from tests.cluster import aiomr as command
from tests.compatibility.conftest import first_release, later_releases
from tests.compatibility.golden_jobs import PLAIN_PAIRS, WordCount
from tests.compatibility.write_golden import COORDINATOR_FLAGS, NOISE, TEXT

COUNTS = "came\t1\nin\t1\nout\t1\nthe\t2\ntide\t2\nwent\t1\n"
STORED = {"in/tides.txt": TEXT.encode(), "kept/noise": NOISE, "counts/part-00000": COUNTS.encode()}


def assert_store_is_whole(cluster):
    listed = [entry["url"] for entry in cluster.json("fs", "ls", "-R") if not entry["directory"]]
    assert sorted(listed) == sorted(f"aiomr://{name}" for name in [*STORED, "counts/_SUCCESS"])
    for name, data in STORED.items():
        assert cluster.run("fs", "cat", name, text=False).stdout == data
    assert "Healthy." in cluster.run("fs", "fsck", "--verify").stdout


def test_the_history_of_jobs(upgraded):
    counted, broken, cancelled, _ = upgraded.json("jobs")
    assert [(job["name"], job["state"]) for job in (counted, broken, cancelled)] == [
        ("WordCount", "succeeded"),
        ("Broken", "failed"),
        ("Unfinished", "cancelled"),
    ]
    assert (counted["counters"], counted["stats"]["reduce_output_records"]) == ({"lines": 2}, 6)
    assert "WordCount.map" in upgraded.run("status", counted["id"]).stdout
    assert "counted" in upgraded.run("logs", counted["id"]).stdout
    assert "ValueError: no such tide" in broken["error"]


def test_stored_files_and_their_chunks(upgraded):
    assert_store_is_whole(upgraded)


@first_release
def test_old_files_are_open_to_all_and_can_be_appended_to(upgraded, monkeypatch):
    superuser = current_user().name
    monkeypatch.setenv("AIOMR_USER", "somebody-else")
    listed = upgraded.json("fs", "ls", "-R")
    assert {(entry["owner"], entry["mode"]) for entry in listed} == {(superuser, "777"), (superuser, "666")}
    upgraded.run("fs", "append", "-", "kept/noise", input="more")
    upgraded.coordinator.kill()
    with monkeypatch.context() as as_before:
        as_before.setenv("AIOMR_USER", superuser)
        upgraded.start_coordinator(*COORDINATOR_FLAGS)
    assert upgraded.run("fs", "cat", "kept/noise", text=False).stdout == NOISE + b"more"
    upgraded.run("submit", EXAMPLES / "wordcount.py", "aiomr://in", "-o", "aiomr://counts", "--overwrite")
    upgraded.run("fs", "rm", "-r", "in")


@later_releases
def test_owners_modes_and_appends(upgraded):
    [entry] = upgraded.json("fs", "ls", "kept")
    assert (entry["owner"], entry["group"], entry["mode"]) == ("ann", "harbour", "640")
    upgraded.run("fs", "append", "-", "kept/noise", input="more")
    assert upgraded.run("fs", "cat", "kept/noise", text=False).stdout == NOISE + b"more"


@later_releases
def test_records_of_tables(release):
    pairs = [(1, {"boat": "Tern"}), (2, {"boat": None}), (3, {"boat": "Auk"})]
    assert list(Input(release / "outputs/tables", Records())) == pairs


@later_releases
def test_a_dataset_with_folders_and_a_side_output(release):
    rows = [row for _, row in Input(release / "outputs/folders", JSONLines())]
    assert rows == [{"words": 4, "day": date(2026, 1, day)} for day in (1, 18)]
    assert [line for _, line in Input(release / "outputs/folders/_lines")] == TEXT.splitlines()


def test_a_backup_of_the_names(release, cluster):
    shutil.copytree(release / "w0", cluster.work_dir("w0"))
    cluster.start_coordinator(*COORDINATOR_FLAGS, "--restore", release / "names.backup")
    cluster.start_worker("w0")
    wait_until(lambda: cluster.json("fs", "df")["workers"], "the worker to report its chunks")
    assert_store_is_whole(cluster)
    cluster.run("fs", "append", "-", "in/tides.txt", input="more")
    assert cluster.run("fs", "cat", "in/tides.txt").stdout == TEXT + "more"


def test_an_output_is_read_checked_and_overwritten(release, tmp_path):
    output = shutil.copytree(release / "outputs/counts", tmp_path / "counts")
    assert "".join(f"{word}\t{count}\n" for word, count in Input(output, TSV())) == COUNTS

    (output / "part-00000").write_text(COUNTS[:-1])
    with pytest.raises(aiomr.UsageError, match="part-00000 has 37 bytes, not 38"):
        list(Input(output, TSV()))

    aiomr.run(WordCount(), [(0, "ebb")], output=output, overwrite=True, inline=True)
    assert (list(Input(output, TSV())), manifest(output)["counters"]) == ([("ebb", "1")], {"lines": 1})


def test_records_of_importable_classes(release):
    *plain, (key, (desc, fold, lines, side_data)) = Input(release / "outputs/importable", Records())
    assert repr(plain) == repr(PLAIN_PAIRS)
    assert [(type(item), item.value) for item in (key, desc)] == [(Desc, "key"), (Desc, 3)]
    assert fold is Sum
    assert lines == Lines(encoding="latin-1")
    assert (type(side_data), side_data.path, side_data.name) == (Input, "tides.txt", "tides")


def test_records_of_a_jobs_own_classes(release, tmp_path):
    values = dict(Input(release / "outputs/own", Records()))
    assert repr(values["dataclass"]) == "Boat(name='Petrel', tons=12.5)"
    assert repr(values["named tuple"]) == "Berth(pier=3, side='north')"
    assert repr(values["enum"]) == "<Tide.FLOOD: 2>"
    weather, boat = values["object"].entries
    assert (weather, boat.name, type(boat)) == ("fog", "Tern", type(values["dataclass"]))
    if sys.version_info[:2] == (3, 11):  # which stored the method's code
        assert boat.label() == "Tern (4.0 t)"

    (tmp_path / "names.py").write_text(
        "from aiomr import *\n"
        "class Names(Job):\n"
        "    input_format = Records()\n"
        "    def map(self, key, value): yield key, type(value).__name__\n"
    )
    printed = command("submit", tmp_path / "names.py", release / "outputs/own").stdout
    assert printed == "dataclass\tBoat\nnamed tuple\tBerth\nenum\tTide\nobject\tLogbook\n"
