"""Packs installed distributions into wheels again, so that other hosts need no registry."""

import base64
import csv
import hashlib
import io
import os
import re
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PathDistribution
from pathlib import Path

import xxhash

from aiomr.errors import UsageError
from aiomr.net.home import home
from aiomr.packages import expiry
from aiomr.packages.distributions import Distribution, installed
from aiomr.packages.environments import LocalEnvironment, Notify
from aiomr.packages.platforms import Platform
from aiomr.protocol.packages import Wheel

_LEFT_BY_INSTALLER = "RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json"
_SHEBANG = re.compile(rb"#![^\n]*python[^\n]*")
_PACKAGE = Path(__file__).parent.parent

_Members = Mapping[str, Path]  # files, by their names in a wheel


def wheel_path(id: str) -> Path:
    return home() / "wheels" / id


def runs_on(distribution: Distribution, platform: Platform) -> bool:
    """Whether a copy of its files would. What conda has compiled needs libraries that are not among them."""
    tags = [tag.rpartition("-")[2] for tag in _tags(distribution)] if distribution.read("RECORD") else []
    if distribution.read("INSTALLER").strip() == b"conda":
        return "any" in tags
    return any(map(platform.runs_tag, tags)) or (bool(tags) and platform.runs_builds_of(Platform.here()))


def wheels_of(environment: LocalEnvironment, platform: Platform, notify: Notify) -> list[Wheel]:
    """If its files would not run on that platform, uv fetches the same versions for it."""
    if not all(runs_on(distribution, platform) for distribution in environment.distributions):
        pins = [distribution.pin for distribution in environment.distributions]
        environment = LocalEnvironment.build(environment.requirements, notify, platform, pins)
    return pack_all(environment.distributions)


def pack_all(distributions: Iterable[Distribution]) -> list[Wheel]:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        wheels = list(threads.map(_pack_installed, distributions))
    expiry.remove_unused(home() / "wheels")
    return wheels


def pack_aiomr(is_compiled: bool) -> Wheel:
    """From the running package, since an editable installation lists none of its files."""
    own = installed()["aiomr"]
    members = {
        str(file.relative_to(_PACKAGE.parent)): file
        for file in sorted(_PACKAGE.rglob("*"))
        if file.is_file() and file.suffix != ".pyc" and (is_compiled or file.suffix != ".so")
    }
    members |= {f"{own.info.name}/{n}": own.info / n for n in ("METADATA", "WHEEL", "entry_points.txt")}
    state = [(name, file.stat().st_size, file.stat().st_mtime_ns) for name, file in members.items()]
    return _pack(own, "py3-none-any", ascii(state).encode(), lambda: members)


def adopt(file: Path) -> Wheel:
    """A wheel that has been built already."""
    wheel = Wheel(xxhash.xxh3_128_hexdigest(data := file.read_bytes()), file.name)
    _keep(wheel, lambda draft: draft.write_bytes(data))
    return wheel


def _tags(distribution: Distribution) -> list[str]:
    lines = re.findall(r"^Tag: *(\S+)", distribution.read("WHEEL").decode(errors="replace"), re.MULTILINE)
    return [f"{line.rpartition('-')[0]}-{p}" for line in lines for p in line.rpartition("-")[2].split(".")]


def _pack_installed(distribution: Distribution) -> Wheel:
    parts = zip(*(tag.split("-") for tag in _tags(distribution)), strict=True)
    tag = "-".join(".".join(sorted(set(part))) for part in parts)
    listed = (line for line in distribution.read("RECORD").splitlines() if b".pyc," not in line)
    return _pack(distribution, tag, b"\n".join(listed), lambda: dict(_members(distribution)))


def _members(distribution: Distribution) -> Iterator[tuple[str, Path]]:
    """The scripts of its entry points are left for the installer to write again."""
    info, site = distribution.info, distribution.info.parent
    generated = {
        entry.name for entry in PathDistribution(info).entry_points if entry.group.endswith("_scripts")
    }
    for name, *_ in filter(None, csv.reader(io.StringIO(distribution.read("RECORD").decode()))):
        file = Path(os.path.normpath(site / name))
        if "__pycache__" in file.parts or not file.is_file():
            continue
        if file.is_relative_to(site):
            if not (file.parent == info and file.name in _LEFT_BY_INSTALLER):
                yield str(file.relative_to(site)), file
        elif file.parent.name == "bin":
            if file.name not in generated:
                yield f"{info.stem}.data/scripts/{file.name}", file
        else:
            yield f"{info.stem}.data/data/{re.sub(r'^([.][.]/|/)+', '', name)}", file


def _pack(distribution: Distribution, tag: str, state: bytes, members: Callable[[], _Members]) -> Wheel:
    name = f"{distribution.name.replace('-', '_')}-{distribution.version}-{tag}.whl"
    wheel = Wheel(xxhash.xxh3_128_hexdigest(f"{name} {sys.implementation.cache_tag}".encode() + state), name)
    _keep(wheel, lambda draft: _write(draft, members(), f"{distribution.info.name}/RECORD"))
    return wheel


def _keep(wheel: Wheel, write: Callable[[Path], object]) -> None:
    path = wheel_path(wheel.id)
    try:
        if not expiry.is_kept(path):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                write(draft := Path(scratch, "draft"))
                draft.rename(path)
    except OSError as error:
        raise UsageError(
            f"Cannot pack {wheel.name} into {path.parent}: {error}.",
            "Set AIOMR_HOME to a directory that you can write to, with room for the packages.",
        ) from None


def _write(path: Path, members: _Members, record_name: str) -> None:
    rows = csv.writer(record := io.StringIO(), lineterminator="\n")
    with zipfile.ZipFile(path, "w") as archive:
        for name, file in members.items():
            data = file.read_bytes()
            if ".data/scripts/" in name and (shebang := _SHEBANG.match(data)):
                data = b"#!python" + data[shebang.end() :]
            member = zipfile.ZipInfo.from_file(file, name, strict_timestamps=False)
            archive.writestr(member, data, zipfile.ZIP_DEFLATED, compresslevel=1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            rows.writerow([name, f"sha256={digest}", len(data)])
        rows.writerow([record_name, "", ""])
        archive.writestr(record_name, record.getvalue())
