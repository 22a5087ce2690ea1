"""The fingerprints of a job's attributes, divided between its maps and its reducers."""

from collections.abc import Collection
from typing import Any

from msgspec import Struct

from aiomr.job import Job, parameters
from aiomr.submit.bundle.local_modules import is_users_module
from aiomr.submit.bundle.pickler import script_of
from aiomr.submit.bundle.writer import side_data_test
from aiomr.submit.cache.fingerprint import Fingerprinter, digest_of, module_name
from aiomr.tasks.hooks import MAP_HOOKS

_SETTINGS = "partition_by", "group_by", "sort_values", "total_order", "batch_size", "concurrency"
_MAP_SIDE = {*MAP_HOOKS, "map_setup", "map_cleanup", "process_setup", "combine", "partition"}
_REDUCE_SIDE = {"reduce", "reduce_table", "reduce_setup", "reduce_cleanup"}
# The plan accounts for these, so the attributes themselves count only if the job's code reads them.
_PLANNED = {"inputs", "input_format", "output_format", "side_outputs", "reducers"}
# Code that names one of these may reach an attribute that it does not name.
_REFLECTION = {
    *("getattr", "attrgetter", "methodcaller", "getattr_static", "getmembers", "__getattribute__"),
    *("vars", "dir", "__dict__", "__annotations__", "globals", "eval", "exec"),
}


class Fingerprints(Struct):
    """What one kind of task depends on, by a label that a user can read. `--trust-cache` waives the code."""

    code: dict[str, str] = {}
    settings: dict[str, str] = {}


class Reach(Struct):
    """What one kind of task can reach from the job."""

    fingerprints: Fingerprints
    classes: list[type]  # that go by value
    modules: set[str]
    side_data: list[tuple[str, Any]]  # each after the label of the attribute that leads to it


def fingerprinter_for(job: Job) -> Fingerprinter:
    return Fingerprinter(script_of(job), side_data_test(job))


class JobDefinition:
    """A method counts for the maps only if they can reach it, so that editing `reduce` leaves them cached.

    `names` are those that the job's local modules use, since the job may be passed to their functions.
    """

    def __init__(self, job: Job, names: Collection[str] = ()) -> None:
        self._fingerprinter = fingerprinter = fingerprinter_for(job)
        self._parameters = {name: getattr(job, name) for name in parameters(type(job)).keys() - _REDUCE_SIDE}
        self._settings = {name: getattr(job, name, None) for name in _SETTINGS}
        self._pending: dict[str, list[Any]] = {}  # each attribute's values, in the job and in its classes
        self._gather(job)
        fingerprinter.names.update(names)
        fixed = {name for name, values in self._pending.items() if not _is_method(name, values)}
        self.maps = self._reach((fixed | _MAP_SIDE) - _REDUCE_SIDE - _PLANNED)
        self.reduces = self._reach(self._pending.keys() - _PLANNED)
        self._reach(set(self._pending))
        self.classes = fingerprinter.classes

    def _gather(self, job: Job) -> None:
        fingerprinter, ancestry = self._fingerprinter, list[Any]()
        fingerprinter.stand_in(job, "the job")
        for name, value in vars(job).items():
            if name not in self._parameters:
                self._pending[name] = [("", value)]
        for position, owner in enumerate(type(job).__mro__):
            if not fingerprinter.goes_by_value(owner):
                ancestry.append(owner)
                if owner not in Job.__mro__ and not is_users_module(owner.__module__):
                    fingerprinter.names.update(_REFLECTION)  # a library's hooks may call any method
                continue
            fingerprinter.stand_in(owner, f"the job's class {position}")
            ancestry.append((module_name(owner.__module__), owner.__qualname__, type(owner)))
            for name, value in fingerprinter.attributes(owner).items():
                self._pending.setdefault(name, []).append((owner.__qualname__, value))
        self._pending["__bases__"] = ancestry
        fingerprinter.orders.append(list(vars(job)))

    def _reach(self, roots: set[str]) -> Reach:
        """Fingerprint these attributes, and the others that their code leads to."""
        fingerprinter, reach = self._fingerprinter, Reach(Fingerprints(), [], set(), [])
        code, settings = reach.fingerprints.code, reach.fingerprints.settings
        first_class = len(fingerprinter.classes)

        def add(fingerprints: dict[str, str], label: str, value: Any) -> None:
            fingerprints[label] = fingerprinter.of(value, label)
            reach.side_data += ((label, obj) for obj in fingerprinter.side_data)
            fingerprinter.side_data.clear()

        for name in sorted(self._parameters):
            add(settings, f"the parameter {name}", self._parameters.pop(name))
        for name in list(self._settings):
            add(settings, name, self._settings.pop(name))
        while wanted := sorted(self._pending.keys() & (roots | self._named())):
            for name in wanted:
                kind = "code" if _is_method(name, self._pending[name]) else "value"
                label = "the class" if name.startswith("__") else f"the {kind} of {name}"
                earlier = code.get(label)
                add(code, label, (earlier, name, self._pending.pop(name)))
        if self._is_reflective():
            code["the order of definitions"] = digest_of(fingerprinter.orders)
        reach.classes, reach.modules = fingerprinter.classes[first_class:], set(fingerprinter.modules)
        return reach

    def _named(self) -> set[str]:
        everything = self._pending.keys() - {"inputs"} if self._is_reflective() else set()
        return self._fingerprinter.names | everything

    def _is_reflective(self) -> bool:
        return not _REFLECTION.isdisjoint(self._fingerprinter.names)


def _is_method(name: str, values: list[Any]) -> bool:
    return not name.startswith("__") and all(hasattr(type(value), "__get__") for _, value in values)
