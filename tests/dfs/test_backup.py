"""A coordinator that loses its disk."""

import pytest

from aiomr.dfs.namespace import backup
from aiomr.dfs.namespace.records import (
    ClusterRecord,
    DirectoryRecord,
    FileRecord,
    TombstoneRecord,
    UploadRecord,
)
from aiomr.errors import UsageError
from tests.cluster import wait_until
from tests.dfs.harness import CHUNK, noise

RECORDS = [
    ClusterRecord("c" * 24),
    DirectoryRecord("token/0", "", "é\n"),
    FileRecord("f" + "1" * 24, "token/0", "data", 5, 4096, 1.5),
    TombstoneRecord("f" + "2" * 24),
]


def test_an_empty_coordinator_deletes_nothing_and_a_restore_only_what_it_is_told_to(store, tmp_path):
    store.launch(2, replicas=2)
    kept = store.put("a/kept", data := noise(3 * CHUNK))
    store.put("removed", b"since the backup")
    store.fs("backup", saved := tmp_path / "saved")
    store.fs("rm", "removed")
    later = store.put("later", noise(2 * CHUNK))
    store.wait_for_exactly(kept + later, 2)

    store.lose_coordinator_disk()
    store.revive_coordinator().wait_for("another cluster's chunks.*--restore", 2)
    store.put("passing", b"through")
    store.fs("rm", "passing")
    assert "another cluster's chunks" in store.fs("fsck", "--verify", "--delete-unknown").stdout
    wait_until(lambda: store.census() == dict.fromkeys(kept + later, 2), "only the new file to go")

    store.coordinator.kill()
    store.revive_coordinator("--restore", saved)
    wait_until(lambda: not store.client.health().awaited, "both workers")
    assert store.names() == ["a", "a/kept", "removed"]
    assert store.read("a/kept") == data
    findings = store.fsck("--verify", expect=1)
    assert [(trouble["url"], trouble["missing"]) for trouble in findings["troubles"]] == [
        ("aiomr://removed", 1)
    ]
    assert findings["unknown_chunks"] == 2
    store.fs("rm", "removed")

    store.coordinator.kill()
    state = "--listen", store.address, "--state-dir", store.directory / "state"
    assert "already holds files" in store.start("coordinator", *state, "--restore", saved).wait(2).log
    store.revive_coordinator()
    store.wait_for_workers(2)
    assert "--delete-unknown" in store.fs("fsck").stdout
    assert store.census() == dict.fromkeys(kept + later, 2)
    store.fs("fsck", "--delete-unknown")
    store.wait_for_exactly(kept, 2)


def test_snapshots_follow_changes_and_restore(store, tmp_path):
    directory = tmp_path / "snapshots"
    flags = "--snapshot-dir", directory, "--snapshot-interval", 0.05

    def newest_holds(name):
        return any(f'"{name}"' in path.read_text() for path in sorted(directory.glob("*.backup"))[-1:])

    store.launch(1, *flags)
    assert list(directory.iterdir()) == []
    store.put("first", data := noise(2 * CHUNK))
    wait_until(lambda: newest_holds("first"), "a snapshot")
    [cluster] = {path.name.partition("-")[2] for path in directory.glob("*.backup")}
    for number in range(60):
        (directory / f"2001{number:04}T000000.000000Z-{cluster}").touch()
    (foreign := directory / f"20000101T000000.000000Z-{'0' * 24}.backup").touch()
    store.fs("mv", "first", "second")
    wait_until(
        lambda: newest_holds("second") and len(list(directory.iterdir())) == 49, "another, and pruning"
    )
    assert foreign.exists()

    store.lose_coordinator_disk()
    store.revive_coordinator(*flags, "--restore", max(directory.glob("*.backup")))
    assert (store.names(), store.read("second")) == (["second"], data)


def test_a_backup_reads_back_without_its_uploads(tmp_path):
    backup.write(tmp_path / "saved", backup.encode([*RECORDS, UploadRecord("f" + "3" * 24)]))
    assert backup.read(tmp_path / "saved") == RECORDS


def test_a_backup_that_is_cut_or_altered_anywhere_is_refused(tmp_path):
    whole, path = backup.encode(RECORDS), tmp_path / "saved"
    for at in range(len(whole)):
        for broken in whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]:
            path.write_bytes(broken)
            with pytest.raises(UsageError, match=r"saved (is|has format 3)"):
                backup.read(path)
    path.write_bytes(whole.replace(b":2}", b":3}", 1))
    with pytest.raises(UsageError, match="has format 3"):
        backup.read(path)
