"""Keeps the wheels of jobs' environments, so that a worker needs neither a registry nor the client."""

from pathlib import Path

from aiomr.machine import remedy
from aiomr.net.connection import Connection, Rejected
from aiomr.net.disk import off_loop
from aiomr.net.file_transfer import receive_file, send_file
from aiomr.packages import expiry
from aiomr.protocol.messages import Done
from aiomr.protocol.packages import FetchWheel, OfferWheels, PutWheel, WheelsWanted

WheelRequest = OfferWheels | PutWheel | FetchWheel


async def answer(directory: Path, connection: Connection, request: WheelRequest) -> None:
    try:
        match request:
            case OfferWheels(ids):
                connection.send(WheelsWanted([id for id in ids if not expiry.is_kept(directory / id)]))
                await off_loop(expiry.remove_unused)(directory)
            case PutWheel(id, size):
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)
                await receive_file(connection, directory / id, size, sync=True)
                connection.send(Done())
            case FetchWheel(id) if expiry.is_kept(directory / id):
                await send_file(connection, directory / id)
            case FetchWheel():
                raise Rejected("The coordinator no longer has the job's packages.", "Submit the job again.")
    except OSError as error:
        raise Rejected(
            f"The coordinator cannot keep packages in {directory}: {error.strerror}.",
            remedy(error, "--state-dir"),
        ) from None
