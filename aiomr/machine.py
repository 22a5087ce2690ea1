"""How much of this machine a process may use: cores, memory and open files, within its control group."""

import errno
import math
import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from aiomr.errors import UsageError

_THIS_PROCESS = Path("/proc/self")


@cache
def cores(process: Path = _THIS_PROCESS) -> int:
    """The cores that the process may run on, or its CPU quota, rounded up, if that is less."""
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for group in _control_groups(process, "cpu"):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
    return min(counts)


@cache
def memory(process: Path = _THIS_PROCESS) -> int:
    """The machine's memory in bytes, or the process's limit if that is less. The page cache counts in it."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups(process, "memory"):
        sizes += _numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(sizes)


def require_open_files(count: int, who: str, alternative: str = "") -> None:
    """Raise the soft limit on open files to `count` if it is lower, or refuse if the hard limit is."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= hard < count:
        raise UsageError(
            f"{who} needs {count:,} open files, but the limit is {hard:,}.",
            f"Raise the limit with `ulimit -n`{alternative}.",
        )
    if 0 <= soft < count:
        resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


def is_out_of_files(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE)


def remedy(error: BaseException, setting: str) -> str:
    """The hint for a failure in a working directory. `setting` is the flag or variable that chose it."""
    if is_out_of_files(error):
        return "Raise the limit on open files there, with `ulimit -n`."
    return f"Make room or mend the fault there, or choose another directory with {setting}."


def _control_groups(process: Path, controller: str) -> Iterator[Path]:
    """The directories of the process's cgroup and of its visible ancestors, whose limits all apply."""
    groups: dict[str, Path] = {}  # by controller in version 1; version 2 has one group, under ""
    for line in _read(process / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups |= dict.fromkeys(controllers.split(","), Path(path))
    for line in _read(process / "mountinfo").splitlines():
        if mount := re.fullmatch(r"(?:\S+ ){3}(\S+) (\S+) .* - (cgroup2?) \S* (\S+)", line):
            root, point, kind, options = map(_unescape, mount.groups())
            group = groups.get("" if kind == "cgroup2" else controller)
            if group and (kind == "cgroup2" or controller in options.split(",")):
                # A container may be shown its own group as the root, under another name.
                inside = group.relative_to(root) if group.is_relative_to(root) else Path()
                yield from (point / level for level in (inside, *inside.parents))


def _numbers(group: Path, *files: str) -> list[int]:
    """The positive numbers in these files. No limit is written as `max` or as -1."""
    words = (word for file in files for word in _read(group / file).split())
    return [int(word) for word in words if word.isdigit() and int(word)]


def _read(path: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(path.read_bytes())
    return ""


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), field)
