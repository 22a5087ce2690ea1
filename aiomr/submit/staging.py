"""Staging: copies inputs in to the workers and outputs back out, when they cannot see the client's files."""

import asyncio
import os
import shutil
import threading
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from aiomr.errors import AiomrError, UsageError
from aiomr.storage import File, Output, StorageContext, expand, is_local, open_file
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.units import MiB, format_size, plural

PARALLEL_COPIES = 4

Notify = Callable[[str], None]  # shows a line to the user


class Stager:
    """The base stager, which copies nothing: for tasks that see the same files as the client."""

    def __init__(self, storage: StorageContext) -> None:
        self.storage = storage  # resolves `aiomr://` to the same store as the tasks do

    async def stage_in(
        self, inputs: list[ResolvedInput], notify: Notify, *, detached: bool
    ) -> list[ResolvedInput]:
        """Return the same inputs, at locations that tasks can read."""
        return inputs

    async def can_write(self, output: Output, notify: Notify, *, detached: bool) -> bool:
        return True

    async def temporary(self) -> TempDir:
        """A new temporary directory that tasks can write to and the client can read."""
        return LocalTempDir()


class DfsStager(Stager):
    """Stages through the cluster's store every path that some worker cannot see."""

    def __init__(self, storage: StorageContext, probe: SharedPathProbe, client_id: str) -> None:
        super().__init__(storage)
        self._probe = probe
        self._staging_url = f"aiomr://.tmp/{client_id}"  # deleted when the client's lease ends
        self._staged: dict[tuple[str, str], File] = {}  # by the original's URL and version
        self._lock = asyncio.Lock()

    async def stage_in(
        self, inputs: list[ResolvedInput], notify: Notify, *, detached: bool
    ) -> list[ResolvedInput]:
        local = [file for input in inputs for file in input.files if is_local(file.url)]
        unshared_files = await self._probe.unshared_files(local)
        if unshared_files and detached:
            raise cannot_detach(f"the workers cannot see {unshared_files[0].name}")
        async with self._lock:
            fresh = {(file.url, file.version): file for file in unshared_files}
            files = [file for identity, file in fresh.items() if identity not in self._staged]
            if named := [file for file in files if not file.name.startswith("<")]:
                what = named[0].name if len(named) == 1 else plural(len(named), "input file")
                size = format_size(sum(file.size for file in named))
                notify(f"The workers cannot see {what}, so {size} will go through the cluster's store.")
            await _copy_each(self._stage, files, self.storage)
        return [input._replace(files=list(map(self._as_staged, input.files))) for input in inputs]

    async def can_write(self, output: Output, notify: Notify, *, detached: bool) -> bool:
        if not is_local(output.url) or await self._probe.shares(Path(output.url).parent):
            return True
        if detached:
            raise cannot_detach(f"the workers cannot see {output.url}")
        notify(f"The workers cannot see {output.url}, so the output will be brought back from the store.")
        return False

    async def temporary(self) -> TempDir:
        scratch = LocalTempDir()
        return (
            scratch
            if await self._probe.shares(scratch.path.parent)
            else _DfsTempDir(self._new_url(), self.storage)
        )

    def _stage(self, file: File, source: BinaryIO) -> None:
        suffix = "".join(filter(str.isascii, Path(file.url).suffix))
        self.storage.dfs.put(source, url := self._new_url() + suffix)
        self._staged[file.url, file.version] = expand(url, storage=self.storage)[0]

    def _as_staged(self, file: File) -> File:
        staged = self._staged.get((file.url, file.version))
        return replace(staged, name=file.name) if staged else file

    def _new_url(self) -> str:
        return f"{self._staging_url}/{os.urandom(6).hex()}"


def cannot_detach(reason: str) -> UsageError:
    return UsageError(
        f"Cannot --detach: the job needs this process, since {reason}.",
        "Use nohup or tmux instead. A detached job needs a coordinator, and paths that its workers see.",
    )


async def stage_out(output: Output, destination: Output) -> None:
    """Copy a published output to `destination`, and publish it there."""
    parts = await asyncio.to_thread(output.parts)
    indexes = {part.url: index for index, part in enumerate(parts)}
    commit_messages = []

    def copy(part: File, source: BinaryIO) -> None:
        with (writer := destination.write_part(indexes[part.url], 0)) as target:
            shutil.copyfileobj(source, target, MiB)
        commit_messages.append(writer.commit_message)

    try:
        await _copy_each(copy, parts, output.storage)
        await asyncio.to_thread(lambda: destination.publish(commit_messages, output.manifest()))
    except OSError as error:
        raise AiomrError(f"Cannot bring the output back to {destination.url}: {error}.") from None


class _DfsTempDir(TempDir):
    def __init__(self, url: str, storage: StorageContext) -> None:
        self.url = url
        self.close = weakref.finalize(self, _remove_in_background, url, storage)
        self.close.atexit = False


def _remove_in_background(url: str, storage: StorageContext) -> None:
    """Remove in a thread, since a finalizer may interrupt any code. At worst it goes when the lease ends."""

    def remove() -> None:
        with suppress(OSError, AiomrError):
            storage.dfs.remove(url)

    threading.Thread(target=remove, daemon=True).start()


async def _copy_each(
    copy: Callable[[File, BinaryIO], None], files: Iterable[File], storage: StorageContext
) -> None:
    """Copy the files in threads. If one copy fails or this is cancelled, the others' reads fail at once."""
    reading: set[BinaryIO] = set()

    def run(file: File) -> None:
        with open_file(file, storage) as source:
            reading.add(source)
            copy(file, source)
            reading.discard(source)

    threads = ThreadPoolExecutor(PARALLEL_COPIES)
    try:
        await asyncio.gather(*(asyncio.wrap_future(threads.submit(run, file)) for file in files))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for source in list(reading):
            source.close()
        await asyncio.to_thread(threads.shutdown)
