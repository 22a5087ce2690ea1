"""A job's output, from the checks before its start to the published directory."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from aiomr.dfs import paths
from aiomr.errors import DataError, UsageError
from aiomr.storage import manifest as manifests
from aiomr.storage import output_checks
from aiomr.storage.backend import Backend, File, join
from aiomr.storage.committer import OutputCommitter, Part
from aiomr.storage.context import DEFAULT_STORAGE, StorageContext
from aiomr.storage.hive import folder_columns
from aiomr.storage.owner import Owner
from aiomr.storage.schemes import absolute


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
            output_checks.older_files(self._backend, self.url, overwrite)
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

    @contextmanager
    def write_part(self, name: str, *, readable: bool = False) -> Iterator[tuple[Part, BinaryIO]]:
        """Write one attempt's version of a file, which stays hidden unless it is published.

        After a clean exit the part identifies it. Only a `readable` one can be given to `open_part`.
        """
        part = Part(name)
        with self._committer.write(part, readable) as file:
            yield part, file

    def open_part(self, part: Part) -> BinaryIO:
        """Read a part that has not been published yet."""
        return self._committer.open(part)

    def publish(self, parts: Sequence[Part], details: dict[str, Any]) -> None:
        """Publish these parts, all or none, with a manifest that lists them in this order.

        May be repeated with the same parts after any interruption, and even concurrently.
        Raises `DataError` if a part is lost or something else has taken the output's place.
        """
        if len({part.name for part in parts}) < len(parts):
            raise ValueError(f"{self.url} cannot have two parts of one name")
        self._committer.publish(parts, manifests.build(self.job_id, parts, details))

    def discard(self) -> None:
        """Remove the staging area, keeping the old output or, if it was published, the new one."""
        self._committer.discard()

    def published(self) -> tuple[dict[str, Any], dict[str, File]]:
        """The contents of `_SUCCESS`, and all the parts in order, by name.

        Raises `DataError` unless this job's whole output is in place.
        """
        backend = self._backend
        entries = backend.children(self.url)
        manifest = manifests.find_published(backend, self.url, entries)
        if manifest is None or manifest["job"] != self.job_id:
            raise DataError(
                f"{self.url} does not hold the output of job {self.job_id}.",
                "If it has been removed or overwritten, run the job again.",
            )
        names, files = _names(manifest), []
        contents = manifests.contents(backend, self.url, entries, names)
        for name, part in zip(names, manifest["parts"], strict=True):
            entry = manifests.require_part(self.url, part, contents.get(name))
            types = manifests.partition_columns(manifest, manifests.side_output_of(name))
            columns = folder_columns(name.split("/")[:-1], types)
            files.append(
                File(entry.url, entry.url, entry.size, entry.version, (), columns, part.get("checksum", ""))
            )
        return manifest, dict(zip(names, backend.locate(files), strict=True))

    def older_settings(self) -> dict[str, Any]:
        """The settings in the manifest of whichever job has published here. Empty if none has."""
        backend = self._backend
        with suppress(OSError, DataError):
            if manifest := manifests.load(backend, backend.stat(join(self.url, manifests.SUCCESS))):
                return dict(manifest.get("settings", {}))
        return {}

    def parts(self) -> list[File]:
        """The parts of the main output, in order."""
        return [file for name, file in self.published()[1].items() if not manifests.side_output_of(name)]

    @property
    def _backend(self) -> Backend:
        return self.storage.backend_for(self.url)

    @property
    def _committer(self) -> OutputCommitter:
        return self._backend.committer(self.url, self.job_id)

    def _refuse_to_replace(self, inputs: Sequence[File]) -> None:
        backend = self._backend
        entry = backend.stat(self.url)
        if entry is None:
            return
        # Resolving links is slow, so versions pick out the few inputs that could be links into the output.
        held = [entry]
        if entry.kind == "directory":
            held = backend.children(self.url)
            older = manifests.load(backend, manifests.named(held, manifests.SUCCESS)) or {"parts": []}
            held = list(manifests.contents(backend, self.url, held, _names(older)).values())
        versions = {entry.version for entry in held}
        for file in inputs:
            suspect = file.version in versions and self.storage.backend_for(file.url) is backend
            url = backend.canonical(file.url) if suspect else file.url
            if url == self.url or url.startswith(join(self.url, "")):
                raise UsageError(
                    f"The output {self.url} {'is' if url == self.url else 'holds'} the input {file.name}.",
                    "Write the output somewhere else.",
                )


def _names(manifest: dict[str, Any]) -> list[str]:
    return [part["name"] for part in manifest["parts"]]
