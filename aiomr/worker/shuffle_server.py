"""The sending side of the shuffle: serves runs as they are on disk, without decoding them."""

import socket

from aiomr.net.connection import Connection, Rejected
from aiomr.net.disk import RunIO, off_loop
from aiomr.net.file_transfer import send_range
from aiomr.protocol.messages import FetchRuns, RunFollows, RunMissing
from aiomr.runs import CorruptRun, Run, locate
from aiomr.worker.local_jobs import LocalJob


async def send_runs(connection: Connection, request: FetchRuns, job: LocalJob | None, io: RunIO) -> None:
    for run in await off_loop(_find_runs)(request, job):
        if isinstance(run, RunMissing):
            connection.send(run)
            continue
        connection.send(RunFollows(run.length, run.records))
        try:
            await send_range(connection, run.path, run.offset, run.length, io.open)
        except OSError as error:
            raise Rejected(f"Cannot read {run.path} on {socket.gethostname()}: {error.strerror}.") from None


def _find_runs(request: FetchRuns, job: LocalJob | None) -> list[Run | RunMissing]:
    def find(index: int, number: int) -> Run | RunMissing:
        if job is None:
            return RunMissing(f"{socket.gethostname()} has no files of this job.")
        try:
            return locate(str(job.runs_file(index, number)), request.partition)
        except (CorruptRun, OSError) as error:
            return RunMissing(f"On {socket.gethostname()}: {error}")

    return [find(*attempt) for attempt in request.maps]
