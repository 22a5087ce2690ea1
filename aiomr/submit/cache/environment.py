"""What a job's work depends on outside its own file: modules, packages and its process's settings."""

import ast
import os
import re
import sys
import time
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from aiomr.filesystem import file_identity
from aiomr.packages.distributions import owners_of, places_of, third_party
from aiomr.runs.definition_pickler import source_of
from aiomr.submit.bundle.local_modules import imports_in, is_installed
from aiomr.submit.bundle.module_changes import initial_values, origin_of
from aiomr.submit.bundle.process_settings import CanSend, settings_after_loading, settings_before_loading
from aiomr.submit.cache.fingerprint import Fingerprinter, digest_of
from aiomr.tasks import process_settings as apply

_MAY_IMPORT_ANY = re.compile(r"\bfrom\s*\.|import_module|__import__|sys\.modules")
_DECIMAL_DEFAULTS = (
    28,
    "ROUND_HALF_EVEN",
    -999_999,
    999_999,
    1,
    0,
    ["DivisionByZero", "InvalidOperation", "Overflow"],
)


class ModuleFile(NamedTuple):
    digest: str
    names: frozenset[str]  # the attributes and variables that its code names


@lru_cache(4096)
def module_file(source: bytes, is_python: bool) -> ModuleFile:
    """Comments and layout do not count."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings(action="ignore"):
        if is_python:
            tree = ast.parse(source)
            names = (getattr(node, "attr", None) or getattr(node, "id", "") for node in ast.walk(tree))
            return ModuleFile(digest_of(ast.dump(tree)), frozenset(names))
    return ModuleFile(digest_of(source), frozenset())


def package_versions(modules: Iterable[str]) -> dict[str, str]:
    """Of those that are installed, by top-level name. Python's version covers its own library."""
    found = {top: list(filter(is_installed, places_of(top))) for top in third_party(modules)}
    return {top: " ".join(map(_version, places)) for top, places in found.items() if places}


def _version(place: str) -> str:
    owners = " ".join(owner.identity for owner in owners_of(place))
    return owners or _version_of_files(Path(place), os.stat(os.path.dirname(place)).st_mtime_ns)


@lru_cache(1024)
def _version_of_files(place: Path, directory_version: int) -> str:
    files = [place] if place.is_file() else sorted(place.rglob("*.py"))
    return digest_of([file_identity(file) for file in files])


def process_settings(
    source_lines: Iterable[str], can_send: CanSend, modules: set[str]
) -> Iterator[tuple[str, Any]]:
    """The settings that travel with a job and can change its results, where they are not the defaults.

    Each comes after a label, which several may share.
    """
    for function, arguments in (
        *settings_before_loading(source_lines),
        *settings_after_loading(can_send, modules),
    ):
        if function is apply.set_environment:
            yield from ((f"the environment variable {name}", value) for name, value in arguments[0].items())
        elif function is apply.set_decimal_contexts:
            contexts = list(map(_decimal_settings, arguments))
            if any(found != _DECIMAL_DEFAULTS for found in contexts):
                yield "the decimal context", contexts
        elif function is apply.set_warning_filters:
            errors = (rule for rule in arguments[0] if rule[0] == "error" and rule[1] is None)
            yield from (("the warning filters", rule) for rule in errors)
        elif function is apply.call_setter:
            module, setter, value, is_default = arguments
            if not is_default:
                yield f"the setting {module}.{setter}", value
        elif function not in (apply.extend_import_path, apply.set_logger) and not _is_logging(function):
            yield f"the setting {getattr(function, 'func', function).__name__}", (function, arguments)


def _is_logging(function: Any) -> bool:
    return getattr(function, "__module__", None) == "logging"


def _decimal_settings(context: Any) -> tuple[Any, ...]:
    traps = sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set)
    return context.prec, context.rounding, context.Emin, context.Emax, context.capitals, context.clamp, traps


def imported_state(
    origins: Mapping[str, str], used: Iterable[str], is_inline: bool
) -> Iterator[tuple[str, str]]:
    """Labelled fingerprints of what the local modules hold here that their source does not show.

    That is whatever they computed as they were imported, such as a table that they read from a file. An
    inline job also runs the code as it was imported, which may be older than the file.
    """
    tops = {name.removesuffix(".py") for name in origins}
    loaded = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in tops}
    for name in sorted(_reachable(loaded, used)):
        yield from _state_of(loaded[name], is_inline and _may_differ_from_file(loaded[name]))


def _reachable(loaded: Mapping[str, ModuleType], used: Iterable[str]) -> set[str]:
    """A package leads to all its loaded modules, so a large one counts whole only if the job names it."""
    found, pending = set[str](), list(used)
    while pending:
        if (name := pending.pop()) in loaded and name not in found:
            found.add(name)
            source = source_of(loaded[name])
            pending += map(origin_of, list(vars(loaded[name]).values()))
            pending += loaded if _MAY_IMPORT_ANY.search(source) else imports_in(source.encode())
            pending += (other for other in loaded if other.startswith(f"{name}."))
    return found


def _state_of(module: ModuleType, may_be_edited: bool) -> Iterator[tuple[str, str]]:
    constants, by_value = initial_values(source_of(module)), [module.__name__] if may_be_edited else []
    for name, value in sorted(vars(module).items()):
        is_as_written = isinstance(value, FunctionType | type) or name in constants
        if name.startswith("__") or isinstance(value, ModuleType) or (is_as_written and not may_be_edited):
            continue
        label = (
            f"the imported module {module.__name__}"
            if is_as_written
            else f"the global {module.__name__}.{name}"
        )
        with suppress(Exception):  # such as a connection, whose other end the cache cannot see either
            yield label, digest_of(name, Fingerprinter(by_value, lambda _: False).of(value))


def _may_differ_from_file(module: ModuleType) -> bool:
    """Python also takes old bytecode for a file that was saved again within a second, at the same size."""
    loader = getattr(module, "__loader__", None)
    if not isinstance(loader, SourceFileLoader):
        return False
    if os.stat(loader.path).st_ctime > _process_start():
        return True
    return loader.get_code(loader.name) != loader.source_to_code(loader.get_data(loader.path), loader.path)


@cache
def _process_start() -> float:
    import psutil

    started = psutil.Process().create_time()
    if sys.platform != "linux":
        return started
    # There, psutil counts from a boot time that is rounded down to a second.
    return started - psutil.boot_time() + time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)
