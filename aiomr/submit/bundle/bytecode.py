"""What a function's compiled code refers to."""

import dis
from collections.abc import Iterator, Mapping
from itertools import pairwise
from types import CodeType
from typing import Any

IMPORT_FUNCTIONS = frozenset(("import_module", "__import__"))

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]
_USES_GLOBAL = frozenset(
    ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
)
# Code that uses one of these may reach a global that it does not name.
_LOOKUPS_BY_NAME = frozenset(("globals", "eval", "exec", "modules", "get_type_hints", "__subclasses__"))


def code_in(code: CodeType) -> Iterator[CodeType]:
    """It, and all the code that is nested in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from code_in(constant)


def global_names(code: CodeType) -> set[str]:
    return {step.argval for step in dis.get_instructions(code) if step.opname in _USES_GLOBAL}


def imported_by(code: CodeType, module: str) -> Iterator[str]:
    """The modules that it imports. A relative import counts as `module`, which is the code's own."""
    may_import = _IMPORT_NAME in code.co_code[::2] or not IMPORT_FUNCTIONS.isdisjoint(code.co_names)
    instructions = dis.get_instructions(code) if may_import else ()
    operands = [step for step in instructions if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]
    for function, name in pairwise(operands):
        is_import = function.opcode in dis.hasname and function.argval in IMPORT_FUNCTIONS
        if is_import and name.opname == "LOAD_CONST" and isinstance(name.argval, str):
            yield name.argval
    for level, step in zip(operands, operands[2:], strict=False):
        if step.opcode == _IMPORT_NAME:
            yield module if level.argval else step.argval


def looks_up_by_name(code: CodeType) -> bool:
    """Tells `eval(...)` from `model.eval()`, and `sys.modules` from `model.modules()`."""
    names = set(code.co_names)
    return bool(_LOOKUPS_BY_NAME & names) and bool(
        _LOOKUPS_BY_NAME & global_names(code)
        or {"get_type_hints", "__subclasses__"} & names
        or {"sys", "modules"} <= names
    )


def script_globals(variables: Mapping[str, Any]) -> dict[str, Any]:
    """The globals that such a lookup may be meant to find."""
    shell = variables.get("get_ipython")
    hidden = getattr(getattr(shell, "__self__", None), "user_ns_hidden", {})  # a notebook's history
    return {
        name: value
        for name, value in list(variables.items())
        if not name.startswith("__") and name not in hidden
    }
