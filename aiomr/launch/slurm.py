"""Starts a cluster on Slurm's nodes, which must see this Python and AIOMR_HOME as this machine does."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from aiomr.errors import ClusterError, UsageError
from aiomr.launch.detached import POLL_INTERVAL, last_lines, write_private
from aiomr.launch.head import JOIN_TIMEOUT, Display, Head, own_addresses
from aiomr.launch.record import Record, WorkerSettings, launch_directory
from aiomr.net.address import Address
from aiomr.net.discovery import this_allocation
from aiomr.submit.threads import in_thread
from aiomr.units import plural, some_of

COMMAND_TIMEOUT = 60.0
MAX_QUEUE_INTERVAL = 10.0  # between questions to Slurm, which its administrators want to be rare
JOB_FILE, STEP_FILE, SLURM_LOG = "job", "step.json", "slurm.log"  # in `run_directory()`

_SIZE_OPTION = re.compile(r"-c|--(cpus-per-task|exclusive|oversubscribe|mincpus)")


class Step(Struct):
    """What each node needs to know."""

    hosts: list[str]
    port: int
    key: str
    worker: WorkerSettings


def run_directory() -> Path:
    return launch_directory() / "slurm"


def slurm(*command: str, input: str = "") -> str:
    """What one of Slurm's commands prints."""
    try:
        done = subprocess.run(command, input=input, capture_output=True, text=True, timeout=COMMAND_TIMEOUT)
    except OSError as error:
        raise UsageError(f"Cannot run {command[0]}: {error.strerror}.", "Run this on a login node.") from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{command[0]} did not answer in {COMMAND_TIMEOUT:g} s.") from None
    if done.returncode:
        raise ClusterError(done.stderr.strip() or f"{command[0]} exited with status {done.returncode}.")
    return done.stdout.strip()


def job_state(job: str) -> tuple[str, str, str]:
    """Its state, its nodes and the reason that it waits. All are empty once it has left the queue."""
    try:
        state, _, rest = slurm("squeue", "--noheader", f"--jobs={job}", "--format=%T|%N|%r").partition("|")
    except ClusterError as error:
        if "Invalid job id" not in error.message:
            raise
        state = rest = ""
    nodes, _, reason = rest.partition("|")
    return state, nodes, reason


def srun_command(directory: Path, *options: str) -> list[str]:
    """A node that fails, at its start or later, does not end the others."""
    return [
        *("srun", "--ntasks-per-node=1", "--overlap", "--cpu-bind=none", "--mpi=none", "--export=ALL"),
        *("--kill-on-bad-exit=0", "--wait=0", "--no-kill", "--input=none", "--chdir=/", *options),
        f"--output={_pattern(directory)}/%N.log",
        *(sys.executable, "-P", "-m", "aiomr.launch.slurm_node", str(directory / STEP_FILE)),
    ]


class SlurmCluster:
    def __init__(self, record: Record, head: Head, display: Display) -> None:
        self._record = record
        self._head = head
        self._display = display
        self._directory = run_directory()

    async def up(
        self,
        nodes: int,
        options: Sequence[str],
        worker: WorkerSettings,
        advertise: str | None,
        timeout: float,
    ) -> dict[str, str]:
        """Returns why each node that failed did."""
        record, directory, allocation = self._record, self._directory, this_allocation()
        if allocation and options:
            raise UsageError("Inside an allocation there is no sbatch to give options to.", "Leave them out.")
        if allocation and nodes > int(held := os.environ.get("SLURM_JOB_NUM_NODES", nodes)):
            raise UsageError(f"This allocation has {held} nodes, and not {nodes:,}.", "Lower --slurm.")
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir(mode=0o700)
        record.is_slurm = True
        record.save()
        listen = Address.parse(record.listen or "0.0.0.0:0")
        await self._head.start(
            [sys.executable, "-P", "-m", "aiomr.launch.slurm_head", str(listen), record.key, str(nodes)]
        )
        hosts = [advertise] if advertise else own_addresses(listen)
        step = Step(hosts, self._head.client.address.port, record.key, worker)
        write_private(directory / STEP_FILE, msgspec.json.encode(step))
        if not allocation:
            job = self._submit(nodes, options, worker)
            self._display.say(f"Submitted the Slurm job {job}, for {plural(nodes, 'node')}.")
        listed = await self._wait_for_nodes(allocation or job, timeout)
        return await self._wait_for_workers(slurm("scontrol", "show", "hostnames", listed).split(), nodes)

    def _submit(self, nodes: int, options: Sequence[str], worker: WorkerSettings) -> str:
        """Without a size, it asks for whole nodes."""
        slots = [
            flag.replace("--slots", "--cpus-per-task") for flag in worker.arguments if "--slots=" in flag
        ]
        size = [] if any(map(_SIZE_OPTION.match, options)) else slots or ["--exclusive"]
        script = f"#!/bin/sh\nexec {shlex.join(srun_command(self._directory))}\n"
        defaults = "--parsable", "--job-name=aiomr", "--no-kill", "--no-requeue", *size
        fixed = f"--nodes={nodes}", "--ntasks-per-node=1", f"--output={_pattern(self._directory)}/{SLURM_LOG}"
        job = slurm("sbatch", *defaults, *options, *fixed, input=script).partition(";")[0]
        if not job.isdigit():
            raise ClusterError(f"sbatch gave no job's id, but {job!r:.200}.", "Check the options after `--`.")
        write_private(self._directory / JOB_FILE, job.encode())
        return job

    async def _wait_for_nodes(self, job: str, timeout: float) -> str:
        began, said = time.monotonic(), "None"  # squeue's word for no reason
        while True:
            state, nodes, reason = await in_thread(lambda: job_state(job))
            if state == "RUNNING":
                return nodes
            if state not in ("PENDING", "CONFIGURING"):
                raise self._ended()
            if (waited := time.monotonic() - began) > timeout:
                raise ClusterError(
                    f"Slurm has not started the job {job} in {timeout:g} s ({reason}), so it is cancelled.",
                    "Ask for fewer nodes, or raise --timeout.",
                )
            if reason != said:
                said = reason
                self._display.say(f"Waiting up to {timeout - waited:.0f} s for Slurm to start it ({reason}).")
            await asyncio.sleep(min(MAX_QUEUE_INTERVAL, 0.25 + waited / 5))

    async def _wait_for_workers(self, nodes: list[str], count: int) -> dict[str, str]:
        """Slurm chooses which `count` of an allocation's nodes get one."""
        deadline, joined = time.monotonic() + JOIN_TIMEOUT, set[str]()
        self._display.say(f"Waiting up to {JOIN_TIMEOUT:g} s for the workers on {some_of(nodes)}.")
        while True:
            if not self._head.process.is_running():
                raise self._ended()
            for worker in await self._head.workers():
                if worker.name not in joined:
                    joined.add(worker.name)
                    self._display.say(f"{worker.name} has joined, with {plural(worker.slots, 'slot')}.")
            ended = set(re.findall(r"error: (\S+): tasks? \d", last_lines(self._directory / SLURM_LOG, 1000)))
            failures = {node: f"Its worker ended:\n{self._log_of(node)}" for node in sorted(ended - joined)}
            if len(joined) + len(failures) >= count:
                return failures
            if time.monotonic() > deadline:
                late = f"Its worker has not joined after {JOIN_TIMEOUT:g} s."
                return {n: f"{late}\n{self._log_of(n)}" for n in nodes if n not in joined} | failures
            await asyncio.sleep(2 * POLL_INTERVAL)

    def _log_of(self, node: str) -> str:
        log = last_lines(self._directory / f"{node}.log")
        if log and "execve" not in log:
            return log
        return f"{log}\nEvery node must see {sys.executable} and {self._directory}.".lstrip()

    def _ended(self) -> ClusterError:
        logs = (
            f"{log.stem}: {text}"
            for log in sorted(self._directory.glob("*.log"))
            if (text := last_lines(log))
        )
        return ClusterError(
            "\n".join(["The Slurm job ended before its workers joined.", *logs]),
            f"Every node must see {sys.executable} and {self._directory}, and reach this machine.",
        )


def _pattern(path: Path) -> str:
    return str(path).replace("%", "%%")
