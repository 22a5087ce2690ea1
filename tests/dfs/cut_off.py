"""Puts a local path, and kills itself just before it sends its nth message or piece of data."""

import itertools
import os
import signal
import sys
from pathlib import Path

from aiomr.dfs.client import transfer
from aiomr.dfs.client.connection import BlockingConnection
from aiomr.dfs.paths import parse
from aiomr.storage import StorageContext

address, source, url, last = sys.argv[1:]
steps = itertools.count()


def fatal(send):
    def step(*arguments):
        if next(steps) >= int(last):
            os.kill(os.getpid(), signal.SIGKILL)
        return send(*arguments)

    return step


BlockingConnection.send, BlockingConnection.send_data = (
    fatal(BlockingConnection.send),
    fatal(BlockingConnection.send_data),
)
storage = StorageContext(address)
transfer.put(storage.dfs.client, transfer.LocalTree.scan(Path(source)), parse(url), replace=True)
