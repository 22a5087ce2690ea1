"""Makes virtual environments with uv. This module also runs on hosts that lack aiomr."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from aiomr.errors import AiomrError

BUILD_TIMEOUT = 3600.0


class BuildFailed(AiomrError):
    """Its message is uv's own."""


def python_in(environment: Path) -> Path:
    return environment / "bin" / "python"


def site_in(environment: Path) -> Path:
    return next(environment.glob("lib/*/site-packages"))


def install(uv: str, environment: Path, *arguments: str | Path) -> None:
    """Make an environment on this Python, with what `uv pip install` makes of the arguments."""
    _run(uv, "venv", "--no-project", "--no-config", "--no-cache", "--python", sys.executable, environment)
    _run(uv, "pip", "install", "--python", python_in(environment), *arguments)


def install_wheels(uv: str, environment: Path, wheels: Mapping[str, Path]) -> None:
    """Make an environment of exactly these files, by the names that they have as wheels, with no registry."""
    with tempfile.TemporaryDirectory(dir=environment.parent) as scratch:
        for name, file in wheels.items():
            Path(scratch, name).symlink_to(file)
        pins = ("==".join(name.split("-")[:2]) for name in wheels)
        offline = "--no-config", "--offline", "--no-index", "--no-deps", "--find-links", scratch
        install(uv, environment, *offline, "--cache-dir", Path(scratch, "cache"), *pins)


def _run(uv: str, *arguments: str | Path) -> None:
    try:
        done = subprocess.run(
            [uv, "--quiet", "--color=never", "--no-python-downloads", *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=BUILD_TIMEOUT,
            env=os.environ | {"UV_NO_WRAP": "1"},
        )
    except subprocess.TimeoutExpired:
        raise BuildFailed(f"uv had not finished after {BUILD_TIMEOUT:g} s.") from None
    if done.returncode:
        raise BuildFailed(done.stderr.strip() or f"uv exited with status {done.returncode}.")
