"""What kind of machine a compiled package needs. This module also runs on hosts that lack aiomr."""

import os
import re
import sys
from typing import NamedTuple

_TAG = re.compile(r"(manylinux|musllinux|macosx)_(\d+)_(\d+)_(\w+)")
_OLD_TAGS = {
    "manylinux1": "manylinux_2_5",
    "manylinux2010": "manylinux_2_12",
    "manylinux2014": "manylinux_2_17",
}
_FAMILIES = {"glibc": "manylinux", "musl": "musllinux", "macos": "macosx"}
_UV_GLIBC = 17, 28, *range(31, 41)  # the minor versions for which uv has a target


class Platform(NamedTuple):
    machine: str
    system: str  # on Linux, the C library
    version: tuple[int, ...]  # of that

    @classmethod
    def here(cls) -> "Platform":
        system, version = sys.platform, "0"
        if system == "darwin":
            import platform

            system, version = "macos", platform.mac_ver()[0]
        elif system == "linux":
            try:
                system, version = (os.confstr("CS_GNU_LIBC_VERSION") or "").split()
            except (OSError, ValueError):
                system, version = "musl", "1.2"
        return cls.parse(f"{os.uname().machine} {system} {version}")

    @classmethod
    def parse(cls, text: str) -> "Platform":
        machine, system, version = text.split()
        return cls(machine, system, tuple(map(int, re.findall(r"\d+", version)[:2])))

    def __str__(self) -> str:
        return f"{self.machine} {self.system} {'.'.join(map(str, self.version))}"

    def runs_builds_of(self, other: "Platform") -> bool:
        return self[:2] == other[:2] and self.version >= other.version

    def runs_tag(self, tag: str) -> bool:
        """Whether a wheel with this platform tag is promised to run here."""
        family, _, machine = tag.partition("_")
        if not (found := _TAG.fullmatch(f"{_OLD_TAGS.get(family, family)}_{machine}")):
            return tag == "any"
        return (
            found[1] == _FAMILIES.get(self.system)
            and found[4] in (self.machine, "universal2")
            and (int(found[2]), int(found[3])) <= self.version
        )

    @property
    def uv_target(self) -> str:
        """Its name for uv's --python-platform. uv refuses one that it does not know."""
        machine = self.machine.replace("arm64", "aarch64")
        if self.system == "glibc":
            minor = max(
                (known for known in _UV_GLIBC if (2, known) <= self.version), default=self.version[-1]
            )
            return f"{machine}-manylinux_2_{minor}"
        return (
            f"{machine}-apple-darwin" if self.system == "macos" else f"{machine}-unknown-linux-{self.system}"
        )
