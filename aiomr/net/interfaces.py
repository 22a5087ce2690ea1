"""Finds this host's address on its network, without sending anything and without trusting its host name."""

import ipaddress
import socket
from contextlib import suppress
from pathlib import Path


def external_host(family: socket.AddressFamily) -> str:
    """The address of the interface with the default route, or else of the first that is up. May be empty."""
    import psutil

    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    interfaces = psutil.net_if_addrs()
    for name in [*_default_interfaces(), *interfaces]:
        for found in interfaces.get(name, []) if name in up else []:
            if found.family == family:
                address = ipaddress.ip_address(found.address)
                if not (address.is_loopback or address.is_link_local):
                    return found.address
    return ""


def _default_interfaces() -> list[str]:
    with suppress(OSError):
        routes = map(str.split, Path("/proc/net/route").read_text().splitlines())
        return [route[0] for route in routes if route[1] == route[7] == "00000000"]
    return []
