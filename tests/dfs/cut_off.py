"""Puts a local path, and kills itself just before it sends its nth message or piece of data."""

import itertools
import os
import signal
import sys

from aiomr.dfs.client.connection import BlockingConnection
from aiomr.storage import cluster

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
cluster.use_cluster(address)
cluster.put(source, url)
