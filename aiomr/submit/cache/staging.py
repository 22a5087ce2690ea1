"""Stages a local cache through a temporary directory, for workers that cannot see it."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from aiomr.storage import File, is_local
from aiomr.storage.backend import join, split
from aiomr.submit.staging import PARALLEL_COPIES, Notify, Stager, cannot_detach
from aiomr.submit.threads import in_thread, to_completion
from aiomr.tasks.cache_entries import ENTRY_SUFFIX, UNUSABLE, CacheFolder
from aiomr.tasks.spec import JobSpec, RestoreStage
from aiomr.units import MiB


@asynccontextmanager
async def staged_cache(
    spec: JobSpec, stager: Stager, notify: Notify, *, detached: bool
) -> AsyncIterator[JobSpec]:
    """The spec with a cache that its tasks can see. What they add is brought back, even if the job fails."""
    if not (keys := spec.cache) or not is_local(keys.url) or await _is_shared(keys.url, stager):
        yield spec
        return
    if detached:
        raise cannot_detach(f"the workers cannot see the cache {keys.url}")
    notify(f"The workers cannot see the cache {keys.url}, so its entries are copied to them and back.")
    temporary = await stager.temporary()
    local, staged = (CacheFolder(url, keys.folder, stager.storage) for url in (keys.url, temporary.url))
    if isinstance(spec.stage, RestoreStage):
        names = {writer.entry for writer in spec.stage.writers}
    else:
        names = {
            n for kind in keys.keys for at in range(len(keys.keys[kind])) for n in keys.entries(kind, at)
        }
    try:
        found = await in_thread(lambda: list(filter(None, map(local.find, names))))
        await _copy_entries(found, local, staged)
        before = await in_thread(lambda: _entries(staged))
        try:
            yield replace(spec, cache=replace(keys, url=temporary.url))
        finally:
            await to_completion(_bring_back(before, staged, local))
    finally:
        await to_completion(in_thread(temporary.close))


async def _is_shared(url: str, stager: Stager) -> bool:
    try:
        return await stager.shares(Path(url))
    except OSError:  # it cannot be written here, so tasks can only read it, if they see it at all
        return True


async def _bring_back(before: set[File], staged: CacheFolder, local: CacheFolder) -> None:
    await _copy_entries(list(await in_thread(lambda: _entries(staged)) - before), staged, local)


def _entries(folder: CacheFolder) -> set[File]:
    with suppress(*UNUSABLE):
        return {e.as_file() for e in folder.backend.children(folder.url) if e.name.endswith(ENTRY_SUFFIX)}
    return set()


async def _copy_entries(files: list[File], source: CacheFolder, target: CacheFolder) -> None:
    def copy(file: File) -> None:
        url = join(target.url, split(file.url)[1])
        with suppress(*UNUSABLE), source.backend.open(file) as old, target.backend.replace(url) as new:
            shutil.copyfileobj(old, new, MiB)

    async def copy_each(share: list[File]) -> None:
        for file in share:
            await in_thread(partial(copy, file))

    await asyncio.gather(*(copy_each(files[at::PARALLEL_COPIES]) for at in range(PARALLEL_COPIES)))
