"""Staging: copies inputs in to the workers and outputs back out, when they cannot see the client's files."""

import asyncio
import shutil
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

from msgspec.structs import replace

from aiomr.errors import AiomrError, UsageError
from aiomr.storage import File, Output, Part, StorageContext, is_local, open_file
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.submit.staged_copies import StagedCopies
from aiomr.submit.temp_dirs import LocalTempDir, TempDir
from aiomr.submit.threads import in_thread, to_completion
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

    def release(self, inputs: list[ResolvedInput]) -> None:
        """The job for which `stage_in` returned these inputs has ended."""

    async def shares(self, directory: Path) -> bool:
        """Whether tasks see this local directory."""
        return True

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
        self._copies = StagedCopies(storage, client_id)
        self._lock = asyncio.Lock()  # so that jobs which start together share their copies

    async def stage_in(
        self, inputs: list[ResolvedInput], notify: Notify, *, detached: bool
    ) -> list[ResolvedInput]:
        local = [file for input in inputs for file in input.files if is_local(file.url)]
        unshared_files = await self._probe.unshared_files(local)
        if unshared_files and detached:
            raise cannot_detach(f"the workers cannot see {unshared_files[0].name}")
        if not unshared_files:
            return inputs
        copies: dict[str, File] = {}  # by their originals' URLs

        def add(file: File, source: BinaryIO) -> None:
            copies[file.url] = self._copies.add(file, source)

        def as_staged(file: File) -> File:
            return (
                replace(copies[file.url], name=file.name, folder_columns=file.folder_columns)
                if file.url in copies
                else file
            )

        try:
            async with self._lock:
                await to_completion(in_thread(lambda: copies.update(self._copies.reuse(unshared_files))))
                files = {file.url: file for file in unshared_files if file.url not in copies}.values()
                if named := [file for file in files if not file.name.startswith("<")]:
                    what = named[0].name if len(named) == 1 else plural(len(named), "input file")
                    size = format_size(sum(file.size for file in named))
                    notify(f"The workers cannot see {what}, so {size} will go through the cluster's store.")
                await _copy_each(add, files, self.storage)
        except BaseException:
            self._copies.release(list(copies.values()))
            raise
        return [input._replace(files=list(map(as_staged, input.files))) for input in inputs]

    def release(self, inputs: list[ResolvedInput]) -> None:
        self._copies.release(file for input in inputs for file in input.files)

    async def shares(self, directory: Path) -> bool:
        return await self._probe.shares(directory)

    async def can_write(self, output: Output, notify: Notify, *, detached: bool) -> bool:
        if not is_local(output.url) or await self._probe.shares(Path(output.url).parent):
            return True
        if detached:
            raise cannot_detach(f"the workers cannot see {output.url}")
        notify(f"The workers cannot see {output.url}, so the output will be brought back from the store.")
        return False

    async def temporary(self) -> TempDir:
        scratch = LocalTempDir()
        return scratch if await self._probe.shares(scratch.path.parent) else self._copies.new_directory()

    def close(self) -> None:
        self._copies.close()


def cannot_detach(reason: str) -> UsageError:
    return UsageError(
        f"Cannot --detach: the job needs this process, since {reason}.",
        "Use nohup or tmux instead. A detached job needs a coordinator, and paths that its workers see.",
    )


async def stage_out(output: Output, destination: Output) -> None:
    """Copy a published output to `destination`, and publish it there."""
    manifest, files = await in_thread(output.published)
    names = {file.url: name for name, file in files.items()}
    parts: dict[str, Part] = {}

    def copy(file: File, source: BinaryIO) -> None:
        with destination.write_part(names[file.url]) as (part, target):
            shutil.copyfileobj(source, target, MiB)
        parts[part.name] = part

    try:
        await _copy_each(copy, files.values(), output.storage)
        await to_completion(in_thread(lambda: destination.publish([parts[name] for name in files], manifest)))
    except OSError as error:
        raise AiomrError(f"Cannot bring the output back to {destination.url}: {error}.") from None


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
        await in_thread(threads.shutdown)
