"""Daemons in this process, with bugs planted in them, and what they keep as jobs come and go."""

import asyncio
import os
import resource
import socket
from contextlib import ExitStack, closing

import pytest

import aiomr
from aiomr.coordinator import dispatcher, journal
from aiomr.coordinator.daemon import Coordinator
from aiomr.dfs.chunks.coordinator_link import CoordinatorLink
from aiomr.dfs.chunks.directory import ChunkDirectory
from aiomr.net.address import Address
from aiomr.protocol.journal_entries import OutputCorruptEntry
from aiomr.protocol.model import AttemptId, JobStatus, PhaseStatus
from aiomr.worker.daemon import Worker, WorkerOptions
from aiomr.worker.running_attempts import RunningAttempts
from aiomr.worker.startup import ForkServer


def fail_once(monkeypatch, owner, name, after=0):
    original, calls = getattr(owner, name), []

    def faulty(*arguments):
        calls.append(None)
        if len(calls) == after + 1:
            raise ZeroDivisionError("a planted bug")
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)


BUGS = {
    "a diagnosis rule": (dispatcher, "diagnose", 0),
    "joining the store": (CoordinatorLink, "_send_inventory", 0),
    "the store's session": (ChunkDirectory, "space", 1),
    "an order": (RunningAttempts, "start", 0),
}


@pytest.mark.parametrize("bug", BUGS)
async def test_a_bug_in_the_background_is_logged_and_work_goes_on(
    bug, monkeypatch, caplog, tmp_path, private_home
):
    fail_once(monkeypatch, *BUGS[bug])
    async with Coordinator(Address("127.0.0.1", 0), private_home, tmp_path / "state") as coordinator:
        address = str(coordinator.address)
        with closing(ForkServer({"AIOMR_CONNECT": address})) as forks:
            options = WorkerOptions(coordinator.address, 1, 1 << 24, tmp_path / "work")
            worker = asyncio.create_task(Worker(options, private_home, forks).run())
            try:
                async with asyncio.timeout(60):
                    (tmp_path / "in").write_text("x\n")
                    async with aiomr.connect(address) as client:
                        await client.run(aiomr.Job(), tmp_path / "in", output=tmp_path / "out")
                    while "a planted bug" not in caplog.text or not coordinator.health().workers:
                        await asyncio.sleep(0.02)
                assert (tmp_path / "out/part-00000").read_text() == "0\tx\n"
                assert not worker.done() and not coordinator.dispatcher.halted.done()
            finally:
                worker.cancel()
                await asyncio.wait([worker])


def test_a_coordinator_that_runs_out_of_files_says_so_briefly_and_recovers(cluster):
    limit = lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))  # noqa: E731
    coordinator = cluster.start_coordinator("--dashboard", "off", preexec_fn=limit)
    with ExitStack() as stack:
        for _ in range(90):
            stack.enter_context(socket.create_connection(Address.parse(cluster.address)))
        coordinator.wait_for("Cannot accept a connection.*ulimit -n.*10 times")
    assert cluster.json("workers") == []
    assert coordinator.log.count("Cannot accept") <= 5 and "Traceback" not in coordinator.log


def test_the_history_is_bounded_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(journal, "HISTORY_LIMIT", 3_050_000)
    none = PhaseStatus(0, 0, 0, 1)

    def kept_after(count, size):
        with closing(journal.Journal(tmp_path / "journal.db", sync=False)) as history:
            for _ in range(count):
                status = JobStatus(os.urandom(6).hex(), "Old", "succeeded", none, none, {}, {})
                history.add_job(status, "nowhere")
                history.append(status.id, OutputCorruptEntry(AttemptId(status.id, "map", 0, 0), "x" * size))
                history.end_job(status)
                history.commit()
            return len(history.jobs("entries"))

    assert kept_after(100, 100_000) == 30
    assert (tmp_path / "journal.db").stat().st_size < 4_000_000
    assert kept_after(25, 200_000) == journal.MIN_KEPT_JOBS
