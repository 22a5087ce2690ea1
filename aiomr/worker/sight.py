"""Telling a client which of its files this worker sees too."""

import os

from aiomr.net.messages import Look, Seen
from aiomr.storage.local import LocalBackend


def look(request: Look) -> Seen:
    return Seen([_sees(os.fsdecode(path), version) for path, version in request.files])


def _sees(path: str, version: str) -> bool:
    try:
        entry = LocalBackend().stat(path)
    except OSError:
        return False
    return entry is not None and entry.version == version
