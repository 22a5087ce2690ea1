"""Gives the coordinator the wheels of a job's environment, for each platform that its workers have."""

from collections.abc import Callable, Iterable
from functools import partial

from aiomr.errors import UsageError
from aiomr.packages.environments import LocalEnvironment
from aiomr.packages.platforms import Platform
from aiomr.packages.wheels import wheel_path, wheels_of
from aiomr.protocol.packages import Environment, OfferWheels, PutWheel, Wheel, WheelsWanted
from aiomr.runners.base import JobListener
from aiomr.runners.coordinator_client import CoordinatorClient
from aiomr.submit.threads import in_thread
from aiomr.units import format_size, plural


async def upload_environment(
    local: LocalEnvironment, platforms: Iterable[str], coordinator: CoordinatorClient, listener: JobListener
) -> Environment:
    """A platform for which it cannot be built is left out, unless that leaves none."""
    wheels, errors = dict[str, list[Wheel]](), list[UsageError]()
    # The newest comes first, since a worker takes the first that fits.
    for platform in sorted(map(Platform.parse, platforms), reverse=True):
        try:
            wheels[str(platform)] = await in_thread(partial(wheels_of, local, platform, listener.notice))
        except UsageError as error:
            errors.append(error)
    if errors and not wheels:
        raise errors[0]
    for failure in errors:
        listener.notice(f"Some workers cannot run the job. {failure}")
    files = {wheel.id: wheel_path(wheel.id) for group in wheels.values() for wheel in group}

    async def upload(connected: Callable[[], None]) -> None:
        wanted: WheelsWanted = await coordinator.ask(OfferWheels(list(files)), WheelsWanted)
        if sizes := {id: files[id].stat().st_size for id in wanted.ids}:
            amount = f"{plural(len(sizes), 'package')} ({format_size(sum(sizes.values()))})"
            listener.notice(f"Sending {amount} to the cluster, once.")
        for id, size in sizes.items():
            await coordinator.upload(PutWheel(id, size), files[id])
            connected()

    await coordinator.retry(upload, listener)
    return Environment(local.packages, wheels)
