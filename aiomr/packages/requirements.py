"""What a job asks for, in a PEP 723 block, a requirements file or a list, and what satisfies that."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.metadata import PathDistribution
from pathlib import Path
from platform import python_version

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from aiomr.errors import UsageError
from aiomr.packages.distributions import Distribution, installed, normalized
from aiomr.units import MiB

MAX_FILE_SIZE = 16 * MiB

RequirementSource = str | os.PathLike[str] | Sequence[str]  # a file, a script, or the requirements themselves

_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)+)# ///[ \t]*$", re.MULTILINE)
_BY_PRODUCT = re.compile(r"\..*|build|venv|__pycache__|.*\.egg-info")
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[\s=]*(\S.*)")


@dataclass
class Requirements:
    """uv reads the files for itself. They are read here to tell whether it is needed, and if they changed."""

    files: list[Path] = field(default_factory=list)
    listed: list[str] = field(default_factory=list)  # those that are in no file
    plain: list[Requirement] = field(default_factory=list)  # all that are only a name and versions
    others: list[str] = field(default_factory=list)  # options, URLs and paths
    local_files: list[str] = field(default_factory=list)  # the state of each file that those paths lead to

    @classmethod
    def read(cls, sources: Iterable[RequirementSource]) -> "Requirements":
        found = cls()
        for source in sources:
            if isinstance(source, str | os.PathLike):
                path = Path(source).expanduser().absolute()
                found._add_script(path) if path.suffix == ".py" else found._add_file(path, set())
                found.files.append(path)
            elif isinstance(source, Sequence) and all(isinstance(line, str) for line in source):
                found.listed += source
                for line in source:
                    found._add(line, Path.cwd())
            else:
                raise UsageError(
                    f"The requirements cannot be {source!r:.80}.", "Give a file's path, or a list of strings."
                )
        return found

    def __bool__(self) -> bool:
        return bool(self.plain or self.others)

    @property
    def origin(self) -> str:
        return " and ".join([file.name for file in self.files] or ["the job"])

    def satisfied_by(self, available: Mapping[str, Distribution]) -> list[Distribution] | None:
        """Those that it needs, unless one is missing, or only uv could tell."""
        return None if self.others else closure(self.plain, available)

    def _add_script(self, path: Path) -> None:
        if not (block := _BLOCK.search(_read(path, "replace") + "\n")):
            hint = "Such a block is a comment that starts with `# /// script` and ends with `# ///`."
            raise UsageError(f"{path} has no complete PEP 723 block.", hint)
        text = "\n".join(line[2:] for line in block[1].split("\n"))
        try:
            metadata = tomllib.loads(text)
            if "dependencies" not in metadata and (typo := get_close_matches("dependencies", metadata)):
                raise ValueError(f"it says {typo[0]} for dependencies.")
            python = SpecifierSet(metadata.get("requires-python", ""))
            lines = metadata.get("dependencies", [])
            if not isinstance(lines, list):
                raise TypeError("dependencies is not a list")
            for line in lines:
                self._add(str(Requirement(line)), path.parent)
        except (ValueError, TypeError) as error:
            hint = 'Write it as in: # dependencies = ["numpy>=2"]'
            raise UsageError(f"The PEP 723 block of {path} is not valid: {error}", hint) from None
        if not python.contains(python_version(), prereleases=True):
            raise UsageError(
                f"{path} requires Python {python}, and aiomr is running on {python_version()}.",
                "Install aiomr in such a Python, or change requires-python.",
            )
        if self and (settings := metadata.get("tool", {}).get("uv")):
            self.others.append(repr(settings))
            for source in settings.get("sources", {}).values():
                if isinstance(source, dict) and "path" in source and not source.get("editable"):
                    self.local_files += _state_of(path.parent / source["path"])

    def _add_file(self, path: Path, seen: set[Path]) -> None:
        if path.resolve() in seen:
            return
        seen.add(path.resolve())
        for line in _read(path, "strict").replace("\\\n", " ").splitlines():
            line = re.sub(r"(^|\s)#.*", "", line).strip()
            if (include := _INCLUDE.fullmatch(line)) and "://" not in line:
                if include[1] in ("-c", "--constraint"):
                    self.others.append(_read(path.parent / include[2], "strict"))
                else:
                    self._add_file(path.parent / include[2], seen)
            elif line:
                self._add(line, path.parent)

    def _add(self, line: str, directory: Path) -> None:
        """aiomr itself is never installed again, but the packages of its extras are."""
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            requirement = None
        if requirement and normalized(requirement.name) == "aiomr":
            extras = own_requirements(requirement.extras)
            self.plain += extras
            self.listed += map(str, extras)
        elif requirement and not requirement.url and not line.endswith((".whl", ".tar.gz", ".zip")):
            self.plain.append(requirement)
        else:
            self.others.append(line)
            words = [] if line.startswith(("-e", "--editable")) else re.split(r"[\s=\[]|file://", line)
            for path in {base / word for word in words if word for base in (directory, Path.cwd())}:
                self.local_files += _state_of(path)


def own_requirements(extras: Iterable[str] | None = None) -> list[Requirement]:
    """Those of aiomr itself or, if `extras` is given, only what those add."""
    own = installed()["aiomr"]
    plain = list(_dependencies(own, [""]))
    if extras is None:
        return plain
    added = [r for r in _dependencies(own, extras) if r not in plain]
    return [each for r in added for each in (own_requirements(r.extras) if r.name == "aiomr" else [r])]


def closure(
    wanted: Iterable[Requirement], available: Mapping[str, Distribution]
) -> list[Distribution] | None:
    """The distributions that satisfy these and all that they need, or None if there are not enough."""
    pending = [r for r in wanted if not r.marker or r.marker.evaluate()]
    seen: dict[str, set[str]] = {}
    while pending:
        requirement = pending.pop()
        found = available.get(name := normalized(requirement.name))
        if not (found and requirement.specifier.contains(found.version, prereleases=True)):
            return None
        if extras := {"", *requirement.extras} - seen.setdefault(name, set()):
            seen[name] |= extras
            pending += _dependencies(found, extras)
    return [available[name] for name in sorted(seen)]


def _dependencies(distribution: Distribution, extras: Iterable[str]) -> Iterator[Requirement]:
    """Those that apply here, with their markers dropped."""
    for requirement in map(Requirement, PathDistribution(distribution.info).requires or []):
        if any(not requirement.marker or requirement.marker.evaluate({"extra": e}) for e in extras):
            requirement.marker = None
            yield requirement


def _read(path: Path, errors: str) -> str:
    try:
        if path.is_fifo():
            raise UsageError(f"{path} is a pipe, and requirements are read more than once.", "Use a file.")
        if path.stat().st_size > MAX_FILE_SIZE:
            raise UsageError(f"{path} is over {MAX_FILE_SIZE // MiB} MiB, too large for requirements.")
        return path.read_text("utf-8-sig", errors)
    except OSError as error:
        raise UsageError(
            f"Cannot read the requirements {path}: {error.strerror}.",
            "Check the path. From Python, put requirements themselves in a list.",
        ) from None
    except UnicodeDecodeError:
        raise UsageError(f"The requirements {path} are not UTF-8 text.", "Save them as UTF-8.") from None


def _state_of(path: Path) -> list[str]:
    """Of a wheel, a folder of wheels or a project, so that a change to it makes another environment."""
    files = [str(path)] if os.path.isfile(path) else []
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = [name for name in subdirectories if not _BY_PRODUCT.fullmatch(name)]
        files += (os.path.join(directory, name) for name in names if not name.startswith("."))
    return [f"{file} {os.lstat(file).st_mtime_ns}" for file in sorted(files)]
