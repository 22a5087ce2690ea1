"""The backup format: JSON lines, with a header before the records and a checksum after them."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
from xxhash import xxh3_64_hexdigest

from aiomr.dfs.namespace.records import ClusterRecord, NamespaceRecord, RequestRecord, UploadRecord
from aiomr.dfs.paths import new_id
from aiomr.errors import UsageError
from aiomr.filesystem import sync_file, sync_path

FORMAT = 2  # Version 1 has no extents, generation or access, for which the records have defaults.
_MAGIC = b'{"aiomr_backup":'


def encode(records: Iterable[NamespaceRecord]) -> bytes:
    """Leaves uploads out: they may yet become files, so a restore must not take them for abandoned."""
    kept = [record for record in records if not isinstance(record, UploadRecord | RequestRecord)]
    body = b"%s%d}\n%s" % (_MAGIC, FORMAT, msgspec.json.Encoder().encode_lines(kept))
    return body + _trailer(body)


def restored(records: Iterable[NamespaceRecord], generation: str) -> list[NamespaceRecord]:
    """A backup's records, for a new journal. The generation must never have been used."""
    return [ClusterRecord(r.id, generation) if isinstance(r, ClusterRecord) else r for r in records]


def is_backup(path: Path) -> bool:
    """Whether the file starts like a backup, or is empty."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) in (_MAGIC, b"")


def read(path: Path) -> list[NamespaceRecord]:
    try:
        with path.open("rb") as file:
            header = file.readline(100)
            if not header.startswith(_MAGIC):
                raise UsageError(f"{path} is not a backup of the store.", "`aiomr fs backup FILE` makes one.")
            data = header + file.read()
    except OSError as error:
        raise UsageError(f"Cannot read the backup {path}: {error.strerror}.", "Name a backup file.") from None
    version = header.removeprefix(_MAGIC).partition(b"}")[0]
    if version.isdigit() and int(version) > FORMAT:
        raise UsageError(
            f"{path} has format {int(version)}, from a later aiomr; this one reads up to {FORMAT}.",
            "Upgrade aiomr.",
        )
    body = data[: -len(_trailer(b""))]
    try:
        if data == body + _trailer(body):
            return msgspec.json.Decoder(NamespaceRecord).decode_lines(body[len(header) :])
    except msgspec.DecodeError:
        pass
    raise UsageError(f"The backup {path} is cut short or has been altered.", "Use an earlier one.")


def write(path: Path, data: bytes | bytearray) -> None:
    """The file is replaced whole and durably, or not at all."""
    draft = path.with_name(f".aiomr-{new_id()}")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            sync_file(file.fileno())
        os.replace(draft, path)
        sync_path(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def _trailer(body: bytes) -> bytes:
    return b'{"xxh3":"%s"}\n' % xxh3_64_hexdigest(body).encode()
