"""What one process keeps from one of a job's attempts to the next: its event loop, and what it has set up."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import xxhash

from aiomr.errors import DataError
from aiomr.job import Job
from aiomr.runs import ClassTable, encode_value

if TYPE_CHECKING:
    from aiomr.tasks.event_loop import EventLoop

_CONTAINERS = dict, list, set, bytearray


class ProcessState:
    def __init__(self) -> None:
        self.owner: Job | None = None  # the copy of the job on which `process_setup` ran
        self._attributes: dict[str, Any] = {}
        self._globals: dict[str, Any] = {}

    @cached_property
    def loop(self) -> "EventLoop":
        from aiomr.tasks.event_loop import EventLoop

        return EventLoop()

    def set_up(self, job: Any, on_loop: bool) -> None:
        """Run `process_setup`, or give a later attempt's copy of the job all that it set or changed."""
        variables = getattr(inspect.unwrap(job.process_setup), "__globals__", {})
        if self.owner is not None:
            vars(job).update(self._attributes)
            variables.update(self._globals)
            return
        attributes_before = _Snapshot(_attributes(job), object)
        globals_before = _Snapshot(variables, _CONTAINERS)
        returned = self.loop.run(_awaited(job.process_setup)) if on_loop else job.process_setup()
        if inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            raise DataError("process_setup cannot yield.", "Yield pairs from map_setup.")
        self._attributes = attributes_before.changes(_attributes(job))
        self._globals = globals_before.changes(variables)
        self.owner = job

    def close(self) -> None:
        if "loop" in vars(self):
            self.loop.close()


class _Snapshot:
    """Tells which names have been bound anew, and which values of certain kinds have changed in place."""

    def __init__(self, values: Mapping[str, Any], kinds: Any) -> None:
        self._classes = ClassTable()
        self._values = dict(values)
        self._digests = {
            name: self._digest(value)
            for name, value in values.items()
            if isinstance(value, kinds) and not name.startswith("__")
        }

    def changes(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value
            for name, value in values.items()
            if self._values.get(name, self) is not value
            or (name in self._digests and (self._digests[name] or 1) != self._digest(value))
        }

    def _digest(self, value: Any) -> int | None:
        """None for what cannot be pickled, such as a dict that has been given a model."""
        with suppress(DataError):
            return xxhash.xxh3_128_intdigest(encode_value(value, self._classes))
        return None


def _attributes(job: Job) -> dict[str, Any]:
    """Those of the instance, and the data that its classes hold."""
    inherited = {name: value for owner in reversed(type(job).__mro__) for name, value in vars(owner).items()}
    data = {n: v for n, v in inherited.items() if not n.startswith("__") and not hasattr(v, "__get__")}
    return data | vars(job)


async def _awaited(hook: Any) -> Any:
    returned = hook()
    return await returned if inspect.isawaitable(returned) else returned
