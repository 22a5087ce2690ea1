"""The hosts that the user names, on the command line or in a file."""

import re
from pathlib import Path

from aiomr.errors import UsageError
from aiomr.units import MiB

MAX_HOSTS = 1000
MAX_FILE_SIZE = 1 * MiB

# No more than this, since a ProxyCommand puts the name into a shell's command.
_DESTINATION = re.compile(
    r"ssh://(?:\w[\w.@+-]*@)?(?:\w[\w.-]*|\[[\w:.%]+\])(?::\d+)?"
    r"|(?:\w[\w.@+-]*@)?(?:\w[\w.-]*|\w*:\w*:[\w:.%]*)",
    re.ASCII,
)
_HINT = "Write HOST, USER@HOST or ssh://USER@HOST:PORT, or an alias from your ssh configuration."


def read_hosts(named: list[str], file: Path | None) -> list[str]:
    """Each once. Commas and spaces separate them, and in a file `#` starts a comment."""
    lines = [("", text) for text in named] + (_lines_of(file) if file else [])
    hosts: dict[str, str] = {}
    for place, text in lines:
        for host in filter(None, re.split(r"[\s,]+" if place else ",", text)):
            if len(host) > 100 or not _DESTINATION.fullmatch(host):
                raise UsageError(f"{host!r:.120}{place} is not a host.", _HINT)
            hosts.setdefault(host.lower(), host)
    if file and not hosts:
        raise UsageError(f"{file} names no host.", "Write one on each line.")
    if len(hosts) > MAX_HOSTS:
        raise UsageError(f"There are {len(hosts):,} hosts; the limit is {MAX_HOSTS:,}.")
    return list(hosts.values())


def worker_name(host: str) -> str:
    """Without the user. A port stays, since it may tell hosts apart."""
    return host.removeprefix("ssh://").rpartition("@")[2]


def _lines_of(file: Path) -> list[tuple[str, str]]:
    try:
        with file.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE_SIZE + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the hosts in {file}: {error.strerror}.", "Check the path.") from None
    except UnicodeDecodeError:
        raise UsageError(
            f"{file} is not UTF-8 text.", "Save it as UTF-8, with a host on each line."
        ) from None
    if len(text) > MAX_FILE_SIZE:
        raise UsageError(f"{file} is too large for a list of at most {MAX_HOSTS:,} hosts.")
    return [
        (f", on line {n} of {file},", line.partition("#")[0]) for n, line in enumerate(text.splitlines(), 1)
    ]
