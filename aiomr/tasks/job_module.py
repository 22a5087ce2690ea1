"""Puts a job's pickled definitions back in a module of their own name, without running their file.

`pickle`, `multiprocessing` and `typing` all find a definition by importing the module that it names.
"""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import cloudpickle

_stand_ins: set[str] = set()


def install(name: str, namespace: dict[str, Any], definitions: dict[str, Any]) -> None:
    """`namespace` is the globals of the module's pickled functions. Each attempt installs its own."""
    namespace.update(definitions)
    top = name.partition(".")[0]
    if name == "__main__" or top in _stand_ins or (top not in sys.modules and find_spec(top) is None):
        _stand_ins.add(top)
        sys.modules.setdefault(top, ModuleType(top))
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(namespace)
        cloudpickle.register_pickle_by_value(module)  # so that a Records file still holds its classes
    else:
        _FINDER.add(name, definitions)


class _Finder:
    """For a module whose file is here too. If it is imported later, it gets the pickled definitions."""

    def __init__(self) -> None:
        self._definitions: dict[str, dict[str, Any]] = {}
        self.imported: dict[str, ModuleType] = {}

    def add(self, name: str, definitions: dict[str, Any]) -> None:
        if not self._definitions:
            sys.meta_path.insert(0, self)
        self._definitions[name] = {
            key: value for key, value in definitions.items() if getattr(value, "__module__", None) == name
        }
        if name in self.imported:
            self.overlay(self.imported[name])

    def overlay(self, module: ModuleType) -> None:
        self.imported[module.__name__] = module
        vars(module).update(self._definitions[module.__name__])

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in self._definitions or not (spec := PathFinder.find_spec(name, path)) or not spec.loader:
            return None
        spec.loader = _OverlayLoader(spec.loader)  # type: ignore[assignment]
        return spec


class _OverlayLoader:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _FINDER.overlay(module)


_FINDER = _Finder()
