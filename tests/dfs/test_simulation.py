"""The simulator passes the namespace manager as it is, and fails it once a bug is planted."""

import inspect
import textwrap
from collections import Counter

import pytest

from aiomr.dfs.namespace import (
    chunk_map,
    directory_tree,
    manager,
    membership,
    merging,
    permissions,
    replication,
    state,
)
from tests.dfs.simulation import simulate


def test_the_namespace_manager_is_safe_and_converges():
    seen = sum(map(simulate, range(60)), Counter())
    rare = "Commit", "Rename", "Copy", "Verify", "Release", "stranded", "surplus deleted", "rot", "disk lost"
    rare += "wipe", "clone", "restore", "unknown kept", "reply lost"
    rare += "Append", "merged", "repeated after its extent went", "SetAccess", "denied"
    assert [name for name in rare if not seen[name]] == []


def test_a_seed_repeats():
    assert simulate(1) == simulate(1)


BUGS = {
    "a surplus goes unverified": (
        replication.Replicator._verify,
        "self._send(verifier, Verify(chunk))",
        "self.confirmed(verifier, chunk); self._end(chunk); return True",
        "last copy",
    ),
    "a stale report revives a deleted copy": (
        membership._record_replica,
        "if chunk in worker.deleting",
        "if False",
        "counted on",
    ),
    "unknown chunks are deleted": (
        membership._record_replica,
        "extent_of(chunk) in state.upload_tracker.tombstones",
        "not state.is_wanted(chunk)",
        "last copy of",
    ),
    "a returning worker keeps its garbage": (
        membership._record_replica,
        "extent_of(chunk) in state.upload_tracker.tombstones",
        "False",
        "garbage",
    ),
    "a drain does not wait": (
        chunk_map.ChunkServerState.has_handed_over,
        "return successor",
        "return True or successor",
        "released",
    ),
    "a drain trusts the other replicas": (
        membership._release_if_drained,
        "not worker.has_handed_over(c)",
        "all(w.leaving for w in state.chunk_map.replicas_of(c))",
        "released",
    ),
    "a lost worker's chunks are forgotten": (
        membership.tick,
        "review_soon(chunks)",
        "pending",
        "copies, not|too few hosts",
    ),
    "a repeated request is repeated": (
        manager.NamespaceManager._change,
        "state.upload_tracker.answer(request.token)",
        "pass",
        "repeated|namespace is wrong",
    ),
    "names are not journalled": (
        directory_tree.DirectoryTree._save,
        "self._write(SaveRecord(node))",
        "pass",
        "restart",
    ),
    "removing a file frees nothing": (
        state.NamespaceState.tombstone,
        "self.chunk_map.chunks_of(extent)",
        "()",
        "garbage",
    ),
    "a merged append is forgotten": (
        manager.NamespaceManager._has_been_applied,
        "or tracker.tombstones.get(e)",
        "",
        "repeated",
    ),
    "an append is not journalled": (
        manager.NamespaceManager._append,
        "state.emit(SaveRecord(extent))",
        "pass",
        "restart",
    ),
    "a merge joins its parts backwards": (merging._start, "in run}", "in run[::-1]}", "lost or repeated"),
    "a merged chunk is not found again": (
        merging.found,
        "state.merges[extent] = None",
        "pass",
        "copies, not|garbage",
    ),
    "nothing is merged": (merging.tick, "_start(state, file)", "pass", "not merged"),
    "a tree is removed past a closed directory": (
        permissions.PermissionChecker._remove,
        "not self._tree.is_empty(directory)",
        "False",
        "wrong permission",
    ),
    "repair is not throttled": (replication._is_free, "worker.load < limits.MAX_LOAD", "True", "throttled"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug, monkeypatch):
    function, right, wrong, complaint = BUGS[bug]
    source, scope = textwrap.dedent(inspect.getsource(function)), dict(function.__globals__)
    assert right in source
    exec(source.replace(right, wrong), scope)
    monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)
    with pytest.raises(AssertionError, match=complaint):
        for seed in range(300):
            simulate(seed)
