"""Executors have no store to go through, so what they cannot see is refused."""

from pathlib import Path
from typing import NoReturn

from aiomr.errors import UsageError
from aiomr.storage import Output, StorageContext, is_local
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.submit.staging import Notify, Stager
from aiomr.submit.temp_dirs import LocalTempDir, TempDir

_SHARED = "Use a file system that they all mount at the same path, s3:// or webhdfs://."
_SHARED_TEMPORARIES = "Set TMPDIR to a directory that this machine and all executors mount at the same path."


class _NoStore(StorageContext):
    def _connect(self) -> NoReturn:
        raise UsageError("aiomr:// paths cannot be used on Spark: they are on aiomr's own workers.", _SHARED)


class SparkStager(Stager):
    def __init__(self) -> None:
        super().__init__(_NoStore())
        self.probe = SharedPathProbe()

    async def stage_in(
        self, sources: list[ResolvedInput], notify: Notify, *, detached: bool
    ) -> list[ResolvedInput]:
        files = [file for source in sources for file in source.files]
        if unseen := await self.probe.unseen([file for file in files if is_local(file.url)]):
            name = unseen[0].name
            hint = _SHARED_TEMPORARIES if name == "-" or name.startswith("<") else _SHARED
            raise UsageError(f"Spark's executors cannot see the input {name}.", hint)
        return sources

    async def can_write(self, output: Output, notify: Notify, *, detached: bool) -> bool:
        if is_local(output.url) and not await self.probe.shares(Path(output.url).parent):
            raise UsageError(f"Spark's executors cannot see the output {output.url}.", _SHARED)
        return True

    async def temporary(self) -> TempDir:
        scratch = LocalTempDir()
        if not await self.probe.shares(scratch.path.parent):
            raise UsageError(
                f"Spark's executors cannot see {scratch.path.parent}, where temporary results go.",
                _SHARED_TEMPORARIES,
            )
        return scratch
