"""Jobs that are in flight across an upgrade, and hosts that run different releases."""

import json
import zipfile

import msgspec
import pytest

from aiomr.protocol import handshake
from aiomr.version import PYTHON, VERSION
from tests.compatibility.conftest import first_release
from tests.compatibility.test_golden_files import assert_store_is_whole
from tests.failures.gated_job import GatedJob


@first_release
def test_a_job_of_the_first_release_says_why_it_cannot_finish_and_leaves_the_old_output(release, upgraded):
    job = upgraded.json("jobs")[-1]["id"]
    error = upgraded.run("wait", job, expect=1).stderr
    assert f"submitted by aiomr {release.name}, and the cluster has since been upgraded to {VERSION}" in error
    assert "Submit it again." in error
    assert [entry["url"] for entry in upgraded.json("fs", "ls", "-a")] == [
        "aiomr://counts",
        "aiomr://in",
        "aiomr://kept",
    ]
    assert_store_is_whole(upgraded)


def restart_with_header(cluster, job, **changes):
    """Stop the daemons in mid-job, and make the bundle look like another installation's."""
    cluster.start_coordinator()
    cluster.start_worker("w0")
    job.hold("reduce-*")
    job_id = job.detach()
    job.meet("reduce-*")
    for daemon in cluster.coordinator, cluster.workers["w0"]:
        daemon.kill()
    with zipfile.ZipFile(bundle := cluster.directory / "state/bundles" / job_id) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["header"] = json.dumps(json.loads(members["header"]) | changes)
    with zipfile.ZipFile(bundle, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    job.release()
    cluster.start_coordinator()
    cluster.start_worker("w0")
    return job_id


def test_a_job_finishes_under_a_release_with_the_same_bundle_format(cluster, tmp_path):
    job = GatedJob(cluster, tmp_path / "job", 2, 1)
    cluster.run("wait", restart_with_header(cluster, job, release="0.1.5"))
    job.check()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"format": 99, "release": "9.0"}, "submitted by aiomr 9.0"),
        ({"python": "cpython 3.2"}, f"submitted on cpython 3.2, and the cluster now runs {PYTHON}"),
    ],
)
def test_another_bundle_format_or_python_fails_the_job_by_name(cluster, tmp_path, changes, reason):
    job = GatedJob(cluster, tmp_path / "job", 2, 1)
    assert reason in cluster.run("wait", restart_with_header(cluster, job, **changes), expect=1).stderr
    assert list(job.output.parent.iterdir()) == []


@pytest.mark.parametrize("theirs", [(1, "0.1.0"), (handshake.PROTOCOL, "0.1.5"), (1, VERSION)])
def test_a_peer_of_another_release_or_protocol_is_refused_with_both_names(theirs):
    message, _ = handshake.mismatch("w0", handshake.Hello(*theirs))
    assert f"w0 runs aiomr {theirs[1]} (protocol {theirs[0]}), which cannot work with {VERSION}" in message
    assert handshake.mismatch("w0", handshake.OURS) is None


def test_the_greeting_is_as_the_first_release_reads_it():
    sent = msgspec.to_builtins(handshake.OURS)
    assert sent == {"type": "Hello", "protocol": handshake.PROTOCOL, "version": VERSION}
    assert handshake.PROTOCOL > 1  # which is all that release compares
