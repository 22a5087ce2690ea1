"""The files that travel with a job, from the command line to each attempt's working directory."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from aiomr.errors import DataError, UsageError
from aiomr.storage import StorageContext, expand, is_local, open_file

_FILES, _ARCHIVES, _UNPACKED = "files", "archives", "unpacked"
_ZIPS = ".zip", ".jar"
_TARS = ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz"


def local_path(path: str) -> str:
    """Hadoop also writes file:///a as file:/a."""
    return "/" + path.removeprefix("file:").lstrip("/") if path.startswith("file:/") else path


def stage(
    directory: Path, files: Iterable[str], archives: Iterable[str], storage: StorageContext
) -> dict[str, str]:
    """Copy each PATH or PATH#NAME into `directory`. Gives the path that each name stands for.

    The files lie side by side, so that a script finds the modules that came with it.
    """
    sources: dict[str, str] = {}
    for kind, entries in (_FILES, files), (_ARCHIVES, archives):
        (directory / kind).mkdir()
        for entry in entries:
            for path, name in _named(local_path(entry), storage):
                if kind == _ARCHIVES and not path.lower().endswith(_ZIPS + _TARS):
                    endings = ", ".join(_ZIPS + _TARS)
                    raise UsageError(
                        f"{path} is not named as an archive ({endings}).", "Ship it with -files."
                    )
                if name not in sources:
                    _copy(path, directory / kind / name, storage)
                if sources.setdefault(name, path) != path:
                    raise UsageError(
                        f"Both {sources[name]} and {path} would be {name} in the working directory.",
                        "Give one of them another name, as in -files PATH#NAME.",
                    )
    return sources


def _named(entry: str, storage: StorageContext) -> list[tuple[str, str]]:
    path, _, name = (entry, "", "") if os.path.exists(entry) else entry.partition("#")
    if "/" in name or name in (".", ".."):
        raise UsageError(f"{name!r} cannot be the name of {path}.", "Put a plain file name after the #.")
    if is_local(path) and os.path.exists(path):
        paths = [os.path.abspath(path)]
    else:
        paths = [file.url for file in expand(path, storage=storage)]
        if not set("*?[") & set(path) and [os.path.basename(url) for url in paths] != [Path(path).name]:
            raise UsageError(f"Cannot ship the remote directory {path}.", "Name its files, or an archive.")
    return [(path, name or os.path.basename(path)) for path in paths]


def _copy(path: str, target: Path, storage: StorageContext) -> None:
    try:
        if os.path.isdir(path):
            shutil.copytree(path, target, copy_function=shutil.copyfile)
            return
        with open_file(expand(path, storage=storage)[0], storage) as source, target.open("wb") as copy:
            shutil.copyfileobj(source, copy)
    except OSError as error:
        raise UsageError(f"Cannot ship {path} with the job: {error.strerror or error}.") from None


def working_directory(scratch: Path, shipped: Path) -> Path:
    """A new directory with a link to each file and unpacked archive. As in Hadoop, all are executable."""
    directory = Path(tempfile.mkdtemp(dir=scratch, prefix="work-")).absolute()
    _make_executable(shipped / _FILES)
    for path in [*(shipped / _FILES).iterdir(), *map(_unpacked, (shipped / _ARCHIVES).iterdir())]:
        (directory / path.name).symlink_to(path.absolute())
    return directory


def _unpacked(archive: Path) -> Path:
    """Once for each worker. Of attempts that race, the first to finish wins."""
    target = archive.parent.parent / _UNPACKED / archive.name
    if target.exists():
        return target
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as temporary:
        (draft := Path(temporary, "draft")).mkdir()
        with archive.open("rb") as file:
            is_zip = file.read(2) == b"PK"
        if is_zip and zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, draft, "zip")
        elif (tar := subprocess.run(["tar", "-xf", archive, "-C", draft], capture_output=True)).returncode:
            reason = tar.stderr.decode(errors="replace")[-500:].strip()
            raise DataError(f"Cannot unpack the archive {archive.name}: {reason}", "Make it again.")
        _make_executable(draft)
        with suppress(OSError):
            draft.rename(target)
    return target


def _make_executable(directory: Path) -> None:
    """And read-only, since other attempts share them."""
    for parent, _, names in os.walk(directory):
        for path in (os.path.join(parent, name) for name in names):
            if not os.path.islink(path):
                with suppress(FileNotFoundError):  # another attempt's temporary file, as in __pycache__
                    os.chmod(path, 0o555)
