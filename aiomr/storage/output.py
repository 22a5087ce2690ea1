"""A job's output, from the checks before its start to the published directory."""

import os
from collections.abc import Sequence
from contextlib import suppress
from types import TracebackType
from typing import Any, BinaryIO

import msgspec

from aiomr.dfs import paths
from aiomr.errors import DataError, UsageError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import Backend, Entry, File, join
from aiomr.storage.committer import CommitMessage, OutputCommitter
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext
from aiomr.storage.owner import Owner
from aiomr.storage.schemes import absolute


class PartWriter:
    """Gives a binary file to write one part to. After a clean exit, `commit_message` identifies it."""

    commit_message: bytes

    def __init__(self, committer: OutputCommitter, index: int, attempt: int) -> None:
        self._commit_message = CommitMessage(index, attempt)
        self._writing = committer.write(self._commit_message)

    def __enter__(self) -> BinaryIO:
        return self._writing.__enter__()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._writing.__exit__(kind, error, trace)
        if kind is None:
            self.commit_message = msgspec.msgpack.encode(self._commit_message)


class Output:
    """One job's output directory. All state is in the storage, so any process can take any step."""

    def __init__(
        self, url: str | os.PathLike[str], job_id: str, storage: StorageContext = DEFAULT_STORAGE
    ) -> None:
        url = os.fspath(url)
        if not url or "\0" in url:
            raise UsageError(f"The output {url!r} is not a path.", "Name a directory.")
        self.storage = storage
        self.url = storage.backend_for(url).canonical(absolute(url))
        self.job_id = job_id

    @classmethod
    def named(cls, url: str, job_id: str, storage: StorageContext) -> "Output":
        """An output that the user named, which must not lie among the store's temporary files."""
        output = cls(url, job_id, storage)
        if output.url.startswith(paths.SCHEME):
            paths.require_permanent(paths.parse(output.url))
        return output

    def __repr__(self) -> str:
        return f"Output({self.url!r}, {self.job_id!r})"

    def prepare(self, overwrite: bool = False, inputs: Sequence[File] = (), *, owned: bool = False) -> None:
        """Make the staging area, or raise `UsageError` if the job could not or must not publish here.

        If the area is `owned` by this process and the process is killed, the output's next job sweeps it.
        """
        try:
            committer = self._committer
            with suppress(OSError):  # such as another user's area, or a parent that may not be listed
                committer.sweep()
            self._refuse_to_replace(inputs)
            if conflict := output_checks.output_conflict(self._backend, self.url, overwrite):
                raise UsageError(*conflict)
            committer.create(overwrite, Owner.this_process(self.url) if owned else None)
        except OSError as error:
            raise UsageError(
                f"Cannot write the output {self.url}: {error.strerror or error}.",
                "Check the path, and that you may write to the directory that holds it.",
            ) from error
        except DataError as error:
            raise UsageError(error.message, error.hint) from None

    def is_writable_here(self) -> bool:
        """Whether this host can take the job's remaining steps. Only a local path may differ by host."""
        return self._committer.is_writable_here()

    def write_part(self, index: int, attempt: int) -> PartWriter:
        """Write one attempt's version of a part, which stays hidden unless it is published."""
        return PartWriter(self._committer, index, attempt)

    def publish(self, commit_messages: Sequence[bytes], manifest: dict[str, Any]) -> None:
        """Publish the parts that these commit messages name, one for each index from 0.

        May be repeated with the same messages after any interruption, and even concurrently.
        Raises `DataError` if a part is lost or something else has taken the output's place.
        """
        accepted = sorted(
            (msgspec.msgpack.decode(r, type=CommitMessage) for r in commit_messages), key=lambda r: r.index
        )
        if [message.index for message in accepted] != list(range(len(accepted))):
            raise ValueError(f"{self.url} needs one commit message for each part, counted from 0")
        self._committer.publish(accepted, manifests.build(self.job_id, accepted, manifest))

    def discard(self) -> None:
        """Remove the staging area, keeping the old output or, if it was published, the new one."""
        self._committer.discard()

    def manifest(self) -> dict[str, Any]:
        """The contents of `_SUCCESS`. Raises `DataError` unless this job's whole output is in place."""
        return self._published()[0]

    def parts(self) -> list[File]:
        """The parts in order. Raises `DataError` unless this job's whole output is in place."""
        parts = manifests.listed_parts(self.url, *self._published())
        return self._backend.locate([part.as_file() for part in parts])

    @property
    def _backend(self) -> Backend:
        return self.storage.backend_for(self.url)

    @property
    def _committer(self) -> OutputCommitter:
        return self._backend.committer(self.url, self.job_id)

    def _published(self) -> tuple[dict[str, Any], list[Entry]]:
        backend = self._backend
        found, entries = manifests.checked(backend, self.url, backend.children(self.url))
        if found is None or found["job"] != self.job_id:
            raise DataError(
                f"{self.url} does not hold the output of job {self.job_id}.",
                "If it has been removed or overwritten, run the job again.",
            )
        return found, entries

    def _refuse_to_replace(self, inputs: Sequence[File]) -> None:
        backend = self._backend
        entry = backend.stat(self.url)
        if entry is None:
            return
        # Resolving links is slow, so versions pick out the few inputs that could be links into the output.
        held = backend.children(self.url) if entry.kind == "directory" else [entry]
        versions = {entry.version for entry in held}
        for file in inputs:
            suspect = file.version in versions and self.storage.backend_for(file.url) is backend
            url = backend.canonical(file.url) if suspect else file.url
            if url == self.url or url.startswith(join(self.url, "")):
                raise UsageError(
                    f"The output {self.url} {'is' if url == self.url else 'holds'} the input {file.name}.",
                    "Write the output somewhere else.",
                )
