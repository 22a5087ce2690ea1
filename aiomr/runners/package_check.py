"""Compares the packages that a job imports with each worker's, before it starts."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable

from aiomr.errors import ClusterError, UsageError
from aiomr.packages.distributions import describe_module, normalized, places_of, third_party
from aiomr.protocol.model import WorkerInfo
from aiomr.protocol.packages import FindModules, ModulesFound
from aiomr.submit.bundle.local_modules import distribution_directories, is_installed
from aiomr.submit.staging import Notify
from aiomr.submit.threads import in_thread
from aiomr.tasks.visibility import INSTALL_HINT
from aiomr.units import some_of

FindModulesCall = Callable[[WorkerInfo, FindModules], Awaitable[ModulesFound]]


class PackageCheck:
    """Says each thing once. A worker that does not answer is left to decline the tasks that it cannot run."""

    def __init__(self, ask: FindModulesCall) -> None:
        self._ask = ask
        self._agreed: set[tuple[str, str]] = set()  # the id of a worker, and a module that it has as we do
        self._said: set[str] = set()

    async def run(
        self,
        job_name: str,
        modules: Iterable[str],
        required: Collection[str],
        brought: Collection[str],
        workers: list[WorkerInfo],
        notify: Notify,
    ) -> None:
        """Loading the job imports `required`. Its environment has the packages in `brought`."""
        tops = [top for top in third_party(modules) if any((w.id, top) not in self._agreed for w in workers)]
        if not tops or not (ours := await in_thread(lambda: _installed_here(tops, brought))):
            return
        request = FindModules(list(ours), list(map(os.fsencode, distribution_directories())))
        answers = await asyncio.gather(*(self._versions(worker, request) for worker in workers))
        differing: dict[tuple[str, str | None], list[str]] = defaultdict(list)
        for worker, versions in zip(workers, answers, strict=True):
            for top, theirs in versions.items():
                if theirs is None or (theirs and ours[top] and theirs != ours[top]):
                    differing[top, theirs].append(worker.name)
                else:
                    self._agreed.add((worker.id, top))
        needed = {top: names for top in third_party(required) if (names := differing.get((top, None)))}
        if {name for names in needed.values() for name in names} >= {worker.name for worker in workers}:
            lacks = "; ".join(f"{ours[top] or top} is missing on {some_of(on)}" for top, on in needed.items())
            raise UsageError(f"No worker can load {job_name}: {lacks}.", INSTALL_HINT)
        for (top, theirs), names in differing.items():
            if theirs is None:
                text = f"{ours[top] or top} is missing on {some_of(names)}, so no task can use it there."
            else:
                text = f"this machine has {ours[top]}, but there is {theirs} on {some_of(names)}."
            if text not in self._said:
                self._said.add(text)
                notify(f"Warning: {text}")

    async def _versions(self, worker: WorkerInfo, request: FindModules) -> dict[str, str | None]:
        try:
            return dict(zip(request.modules, (await self._ask(worker, request)).versions, strict=True))
        except ClusterError:
            return {}


def _installed_here(tops: list[str], brought: Collection[str]) -> dict[str, str]:
    """The user's own modules are left out, since they travel with the job."""
    names = {package.split()[0] for package in brought}
    versions = {top: describe_module(top) or "" for top in tops if any(map(is_installed, places_of(top)))}
    return {
        top: version
        for top, version in versions.items()
        if normalized(version.split(" ")[0] or top) not in names
    }
