"""The shared-path probe: tells a client which of its local files this worker can see too."""

import os

from aiomr.protocol.messages import FilesFound, StatFiles
from aiomr.storage.backends.local import LocalBackend


def stat_files(request: StatFiles) -> FilesFound:
    return FilesFound([_has_version(os.fsdecode(path), version) for path, version in request.files])


def _has_version(path: str, version: str) -> bool:
    try:
        entry = LocalBackend().stat(path)
    except OSError:
        return False
    return entry is not None and entry.version == version
