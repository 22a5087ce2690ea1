"""Finds where a host reaches the coordinator. This also runs on hosts that lack aiomr."""

import socket
from collections.abc import Sequence
from contextlib import suppress

from aiomr.errors import ClusterError

CONNECT_TIMEOUT = 5.0


def first_reachable(hosts: Sequence[str], port: int) -> str:
    """As `HOST:PORT`."""
    for host in hosts:
        with suppress(OSError), socket.create_connection((host, port), CONNECT_TIMEOUT):
            return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    raise ClusterError(
        f"It cannot connect to the coordinator on port {port} of {' or '.join(hosts)}.",
        "Open that port, name this machine with --advertise, or run `aiomr up` on one of the hosts.",
    )
