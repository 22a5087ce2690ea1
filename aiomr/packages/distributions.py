"""The distributions that are installed, by their `.dist-info` directories. `importlib.metadata` is slower."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import xxhash


class Distribution(NamedTuple):
    info: Path

    @property
    def name(self) -> str:
        return normalized(self.info.stem.rpartition("-")[0])

    @property
    def version(self) -> str:
        return self.info.stem.rpartition("-")[2]

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def pin(self) -> str:
        """A requirement for this version, without a local part such as `+cpu`, which is for one platform."""
        return f"{self.name}=={self.version.partition('+')[0]}"

    @property
    def identity(self) -> str:
        """With a digest of its modules, since a package may be built again and keep its version."""
        incidental = b"../", os.fsencode(f"{self.info.name}/")  # these depend on the installer
        lines = (line for line in self.read("RECORD").splitlines() if not line.startswith(incidental))
        modules = b"\n".join(sorted(line for line in lines if b".pyc," not in line))
        return f"{self.label} {xxhash.xxh3_64_hexdigest(modules)}"

    @property
    def is_editable(self) -> bool:
        """Its code is then the user's own, which travels with each job that imports it."""
        return bool(re.search(rb'"editable":\s*true', self.read("direct_url.json")))

    def read(self, name: str) -> bytes:
        with suppress(OSError):
            return (self.info / name).read_bytes()
        return b""


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed(directories: Iterable[str | Path] | None = None) -> dict[str, Distribution]:
    """By name. By default they are those on the import path, where the first of a name counts."""
    found: dict[str, Distribution] = {}
    for directory in filter(None, sys.path) if directories is None else directories:
        for distribution in map(Distribution, sorted(Path(directory).glob("*.dist-info"))):
            found.setdefault(distribution.name, distribution)
    return found


def third_party(modules: Iterable[str]) -> list[str]:
    """Their top-level names, but for those of aiomr and of Python's own library."""
    tops = {name.partition(".")[0] for name in modules}
    return sorted(tops - sys.stdlib_module_names - {"", "aiomr", "__main__"})


def places_of(top: str, other_directories: Sequence[str] = ()) -> list[str]:
    """The file or the directories from which a top-level module would be imported."""
    try:
        spec = find_spec(top) or PathFinder.find_spec(top, other_directories)
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [os.path.abspath(place) for place in places if os.path.exists(place)]


def owners_of(place: str) -> list[Distribution]:
    """Those that installed this file or package. A system's own package manager may leave no record."""
    return _owners_of(Path(place), os.stat(os.path.dirname(place)).st_mtime_ns)


@lru_cache(1024)
def _owners_of(place: Path, directory_version: int) -> list[Distribution]:
    def is_owner(distribution: Distribution) -> bool:
        record = b"\n" + distribution.read("RECORD")
        return any(b"\n" + os.fsencode(place.name) + end in record for end in (b"/", b","))

    everything = list(map(Distribution, sorted(place.parent.glob("*.dist-info"))))
    is_namespace = place.is_dir() and not (place / "__init__.py").exists()
    namesakes = [] if is_namespace else [d for d in everything if d.name == normalized(place.name)]
    return list(filter(is_owner, namesakes)) or list(filter(is_owner, everything))


def describe_module(top: str, other_directories: Sequence[str] = ()) -> str | None:
    """The names and versions of those that provide it, as far as they are known. None if absent."""
    places = places_of(top, other_directories)
    return ", ".join(owner.label for place in places for owner in owners_of(place)) if places else None
