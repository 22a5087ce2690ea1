"""The probe, against targets that answer as workers do, except for the paths that they are told to lack."""

import os

from aiomr.errors import ClusterError
from aiomr.protocol.messages import FilesFound
from aiomr.storage import expand
from aiomr.submit import shared_path_probe
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.worker.shared_path_probe import stat_files


class Target:
    def __init__(self, lacks=()):
        self.lacks, self.requests, self.up = {os.fsencode(path) for path in lacks}, 0, True

    async def __call__(self, request):
        self.requests += 1
        if not self.up:
            raise ClusterError("No answer.")
        found = zip(request.files, stat_files(request).found, strict=True)
        return FilesFound([there and path not in self.lacks for (path, _), there in found])


def files_in(directory, names):
    for name in names:
        (directory / name).write_text(name)
    return expand(directory)


async def test_a_file_that_a_worker_lacks_is_noticed_beside_those_that_it_has(tmp_path):
    probe = SharedPathProbe()
    probe.targets = {"clone": Target(lacks=[tmp_path / "a"])}
    assert await probe.unshared_files(files_in(tmp_path, "bc")) == []
    assert await probe.unshared_files(files := files_in(tmp_path, "a")) == files


async def test_answers_are_remembered_until_another_worker_joins(tmp_path):
    probe, first, files = SharedPathProbe(), Target(), files_in(tmp_path, "a")
    probe.targets = {"first": first}
    assert await probe.unshared_files(files) == await probe.unshared_files(files) == []
    assert first.requests == 1
    probe.targets["second"] = Target(lacks=[tmp_path / "a"])
    assert await probe.unshared_files(files) == files
    del probe.targets["second"]
    assert await probe.unshared_files(files) == []


async def test_a_worker_that_missed_the_probe_is_asked_again_later(tmp_path, monkeypatch):
    probe, target, files = SharedPathProbe(), Target(lacks=[tmp_path / "a"]), files_in(tmp_path, "a")
    probe.targets, target.up = {"w": target}, False
    assert await probe.unshared_files(files) == await probe.unshared_files(files) == []
    assert probe.ignored("w") and target.requests == 1
    target.up = True
    monkeypatch.setattr(shared_path_probe, "RETRY_SECONDS", 0)
    assert await probe.unshared_files(files) == files
    assert not probe.ignored("w")
