"""Selects between each compiled module `_name.pyx` and its twin, the pure Python fallback `name.py`."""

import os
from importlib.util import find_spec
from pathlib import Path


def compiled(module: str) -> bool:
    """Whether to use the extension of this name, as in `compiled("aiomr.runs._keys")`."""
    return os.environ.get("AIOMR_PURE_PYTHON") != "1" and find_spec(module) is not None


def all_compiled() -> bool:
    """Whether the whole data path is compiled."""
    sources = Path(__file__).parent.glob("*/*.pyx")
    return all(compiled(f"aiomr.{source.parent.name}.{source.stem}") for source in sources)
