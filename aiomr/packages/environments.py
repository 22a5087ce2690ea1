"""Environments: a job's own packages, in front of those of the Python that runs aiomr.

So aiomr itself is never installed again, and an environment holds only what the job asked for.
"""

import re
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import xxhash

from aiomr.errors import UsageError
from aiomr.net.home import home
from aiomr.packages import expiry, installer
from aiomr.packages.distributions import Distribution, installed
from aiomr.packages.platforms import Platform
from aiomr.version import PYTHON

if TYPE_CHECKING:
    from aiomr.packages.requirements import Requirements

ENVIRONMENTS = "environments"

_FALLBACK_FILE = "zz_aiomr_base.pth"  # Python reads these in the order of their names

Notify = Callable[[str], None]


class LocalEnvironment:
    """The packages that satisfy some requirements on this machine. They stay while this object does."""

    def __init__(
        self,
        requirements: "Requirements",
        distributions: Iterable[Distribution],
        path: Path | None = None,
        lock: TextIO | None = None,
    ) -> None:
        self.requirements = requirements
        self.distributions = [d for d in distributions if not d.is_editable and d.name != "aiomr"]
        # The interpreter that has them, unless the running one does.
        self.python = installer.python_in(path) if path and not path.samefile(sys.prefix) else None
        self.key = path.parent.name if path else ""
        if lock:
            weakref.finalize(self, lock.close)

    @classmethod
    def find(cls, requirements: "Requirements", notify: Notify) -> "LocalEnvironment":
        """uv is needed only if the running Python does not satisfy them, and then only once."""
        if (enough := requirements.satisfied_by(installed())) is not None:
            return cls(requirements, enough)
        return cls.build(requirements, notify)

    @classmethod
    def build(
        cls,
        requirements: "Requirements",
        notify: Notify,
        platform: Platform | None = None,
        pins: Sequence[str] = (),
        flags: Sequence[str] = (),
        key: str = "",
    ) -> "LocalEnvironment":
        """One for another `platform` cannot run here, and serves only to make wheels of.

        `key` is that of an environment that has just been built for them.
        """
        what = f"the environment of {requirements.origin}" + (f" for {platform}" if platform else "")
        if platform:
            flags = *flags, "--python-platform", platform.uv_target, "--only-binary", ":all:"

        def build(path: Path) -> None:
            notify(f"Building {what}, once.")
            _resolve_into(path, requirements, pins, flags)
            put_in_front(path)

        lines = sorted([*map(str, requirements.plain), *requirements.others, *requirements.local_files])
        key = key or key_of(lines, pins, flags)
        directory = home() / ENVIRONMENTS / key
        try:
            lock = expiry.claim(directory, build)
        except installer.BuildFailed as error:
            raise UsageError(f"Cannot build {what}:\n{error}", _own_limits(error.message)) from None
        except OSError as error:
            hint = "Set AIOMR_HOME to a directory that you can write to, with room for the packages."
            raise UsageError(f"Cannot build {what} in {directory}: {error.strerror}.", hint) from None
        expiry.remove_unused(directory.parent)
        path = directory / expiry.CONTENTS
        return cls(requirements, installed([installer.site_in(path)]).values(), path, lock)

    @property
    def packages(self) -> list[str]:
        return sorted(distribution.identity for distribution in self.distributions)


def key_of(*contents: object) -> str:
    """The name of an environment with these contents, in front of this Python's packages."""
    own = [directory for directory in _site_directories() if not Path(directory, _FALLBACK_FILE).exists()]
    return xxhash.xxh3_128_hexdigest(ascii((PYTHON, sys.base_prefix, own, contents)).encode())


def put_in_front(environment: Path) -> None:
    """Let it fall back on this Python's packages."""
    lines = (f"import site; site.addsitedir({directory!a})\n" for directory in _site_directories())
    (installer.site_in(environment) / _FALLBACK_FILE).write_text("".join(lines))


def uv_path() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def _site_directories() -> list[str]:
    return [entry for entry in sys.path if entry.endswith(("/site-packages", "/dist-packages"))]


def _resolve_into(
    path: Path, requirements: "Requirements", pins: Sequence[str], flags: Sequence[str]
) -> None:
    """A package that aiomr uses too must be of a version that aiomr can use."""
    from aiomr.packages.requirements import own_requirements

    with tempfile.TemporaryDirectory() as scratch:
        own = [f"{requirement.name}{requirement.specifier}" for requirement in own_requirements()]
        (constraints := Path(scratch, "aiomr-needs.txt")).write_text("\n".join([*own, *pins]))
        (excludes := Path(scratch, "excludes.txt")).write_text("aiomr")
        files = (f"--requirements={file}" for file in requirements.files)
        limits = "--constraints", constraints, "--excludes", excludes
        # uv would take what it has built from a path before, unless the project's own settings had changed.
        flags = [*flags, "--no-cache"] if requirements.local_files else flags
        installer.install(uv_path(), path, *flags, *limits, *files, "--", *requirements.listed)


def _own_limits(message: str) -> str:
    """uv's message does not say that these come from aiomr."""
    from aiomr.packages.requirements import own_requirements

    named = [str(own) for own in own_requirements() if re.search(rf"(?<![\w-]){own.name}[<>=]", message)]
    return f"aiomr itself needs {' and '.join(named)}, so allow that or leave it out." if named else ""
