"""Staging on Spark. There is no store to stage through, so a path that executors cannot see is refused."""

from pathlib import Path
from typing import NoReturn

from aiomr.errors import UsageError
from aiomr.storage import Output, StorageContext, is_local
from aiomr.submit.inputs import ResolvedInput
from aiomr.submit.shared_path_probe import SharedPathProbe
from aiomr.submit.staging import Notify, Stager
from aiomr.submit.temp_dirs import LocalTempDir, TempDir

_SHARED_PATH_HINT = "Use a file system that they all mount at the same path, s3:// or webhdfs://."
_SHARED_TMPDIR_HINT = "Set TMPDIR to a directory that this machine and all executors mount at the same path."


class _NoStore(StorageContext):
    def _connect(self) -> NoReturn:
        raise UsageError(
            "aiomr:// paths cannot be used on Spark: they are on aiomr's own workers.", _SHARED_PATH_HINT
        )


class SparkStager(Stager):
    def __init__(self) -> None:
        super().__init__(_NoStore())
        self.probe = SharedPathProbe()

    async def stage_in(
        self, inputs: list[ResolvedInput], notify: Notify, *, detached: bool
    ) -> list[ResolvedInput]:
        files = [file for input in inputs for file in input.files]
        if unshared_files := await self.probe.unshared_files([file for file in files if is_local(file.url)]):
            name = unshared_files[0].name
            hint = _SHARED_TMPDIR_HINT if name == "-" or name.startswith("<") else _SHARED_PATH_HINT
            raise UsageError(f"Spark's executors cannot see the input {name}.", hint)
        return inputs

    async def shares(self, directory: Path) -> bool:
        return await self.probe.shares(directory)

    async def can_write(self, output: Output, notify: Notify, *, detached: bool) -> bool:
        if is_local(output.url) and not await self.probe.shares(Path(output.url).parent):
            raise UsageError(f"Spark's executors cannot see the output {output.url}.", _SHARED_PATH_HINT)
        return True

    async def temporary(self) -> TempDir:
        scratch = LocalTempDir()
        if not await self.probe.shares(scratch.path.parent):
            raise UsageError(
                f"Spark's executors cannot see {scratch.path.parent}, where temporary results go.",
                _SHARED_TMPDIR_HINT,
            )
        return scratch
