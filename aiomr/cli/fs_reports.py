"""The output of `aiomr fs ls`, `df` and `fsck`, as text and as JSON."""

import sys
import time
from typing import Any

import msgspec

from aiomr.cli.tables import print_json, print_table
from aiomr.dfs.protocol import FileStatus, FsckReport, Health, UnhealthyFile
from aiomr.units import format_size, plural

MAX_LISTED_FILES = 100


def say(text: str) -> None:
    print(text, file=sys.stderr)


def printable(text: str) -> str:
    """Escape unprintable characters, so that a file name cannot send control sequences to the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_entries(entries: list[tuple[str, FileStatus]], is_long: bool, as_json: bool) -> None:
    if as_json:
        print_json([_entry_as_json(url, entry) for url, entry in entries])
        return
    owners = max((len(entry.access.owner) for _, entry in entries), default=0)
    groups = max((len(entry.access.group or "-") for _, entry in entries), default=0)
    for url, entry in entries:
        if is_long:
            mode = entry.access.mode_text(entry.is_directory)
            owner, group = entry.access.owner, entry.access.group
            print(printable(f"{mode}  {owner:{owners}}  {group or '-':{groups}}"), end=" ")
        if entry.is_directory:
            print(f"{'-':>9}  {'':16}  {printable(url).removesuffix('/')}/")
        else:
            written = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.written))
            print(f"{format_size(entry.size):>9}  {written}  {printable(url)}")


def _entry_as_json(url: str, entry: FileStatus) -> dict[str, Any]:
    return {
        "url": url,
        "directory": entry.is_directory,
        "size": entry.size,
        "written": entry.written or None,
        "owner": entry.access.owner,
        "group": entry.access.group or None,
        "mode": f"{entry.access.mode:03o}",
    }


def print_disk_usage(health: Health, as_json: bool) -> None:
    if as_json:
        print_json(_health_as_json(health))
        return
    rows = [
        [
            w.peer.name + (" (draining)" if w.leaving else ""),
            w.peer.host,
            f"{w.chunks:,}",
            *map(format_size, (w.bytes, w.free, w.capacity)),
            f"{w.bytes / max(w.capacity, 1):.1%}",
        ]
        for w in health.workers
    ]
    print_table(["WORKER", "HOST", "CHUNKS", "USED", "FREE", "DISK", "USE"], rows)
    print(_totals(health), *_remarks(health), sep="\n")


def print_fsck_report(report: FsckReport, failed: int | None, deleted: bool, as_json: bool) -> None:
    """`failed` is the number of replicas that failed verification, or None without --verify."""
    health = report.health
    if as_json:
        rest = msgspec.to_builtins(report)
        del rest["health"], rest["type"]
        print_json(_health_as_json(health) | rest | {"failed_verification": failed})
        return
    for file in report.troubles[:MAX_LISTED_FILES]:
        print(f"{printable(file.url)}: {_faults(file)}, of {plural(file.chunks, 'chunk')}")
    if unnamed := report.troubled_files - min(len(report.troubles), MAX_LISTED_FILES):
        print(f"... and {plural(unnamed, 'more file')}")
    print(_totals(health), *_remarks(health), sep="\n")
    if report.unknown_chunks:
        unknown = f"{plural(report.unknown_chunks, 'chunk')} ({format_size(report.unknown_bytes)})"
        action = "Deleted" if deleted else "Keeping, until `aiomr fs fsck --delete-unknown`,"
        print(f"{action} {unknown} of which the coordinator has no record.")
    if failed:
        print(f"Verification failed for {_copies(failed)}; the workers' logs say which.")
    if report.troubled_files:
        print(f"Not healthy: {_faults(health)}.")
    elif not failed:
        print("Healthy." if failed == 0 else "Healthy, by the workers' reports. --verify reads every chunk.")


def _totals(health: Health) -> str:
    copies = f", {_copies(health.wanted)} of each" if health.wanted else ", and no worker"
    if 0 < health.wanted < health.replicas:
        copies += f" ({health.replicas} once there are enough workers)"
    files, chunks = plural(health.files, "file"), plural(health.chunks, "chunk")
    return f"{files}, {format_size(health.bytes)} in {chunks}{copies}."


def _remarks(health: Health) -> list[str]:
    remarks = [
        f"{w.peer.name} also holds {format_size(w.foreign_bytes)} of another cluster's chunks."
        for w in health.workers
        if w.foreign_bytes
    ]
    if health.awaited:
        remarks.append(f"Waiting a moment for {plural(health.awaited, 'worker')} to come back.")
    if health.copying:
        remarks.append(f"Copying {plural(health.copying, 'chunk')}.")
    return remarks


def _faults(counts: Health | UnhealthyFile) -> str:
    faults = {"missing": counts.missing, "short of replicas": counts.short, "corrupt": counts.damaged}
    return ", ".join(f"{count:,} {fault}" for fault, count in faults.items() if count)


def _copies(count: int) -> str:
    return "1 copy" if count == 1 else f"{count:,} copies"


def _health_as_json(health: Health) -> dict[str, Any]:
    workers = []
    for worker in health.workers:
        use = msgspec.structs.asdict(worker)
        peer = use.pop("peer")
        workers.append({"name": peer.name, "host": peer.host} | use)
    return msgspec.structs.asdict(health) | {"workers": workers}
