"""Loop fusion: recompile a hook with the loop over its records inside it.

Making and ending a generator for each record is a third of the work of a short `map`. Fusion avoids that:

    def map(self, key, line):           def map(self, records):
        words = line.split()                for key, line in records:
        if not words:                           while True:
            return                                  words = line.split()
        yield words[0], 1                           if not words:
                                                        break
                                                    yield words[0], 1
                                                    break
                                                words = None; del words

Where the pairs go straight to a collector, `yield words[0], 1` also becomes the call `add(words[0], 1)`,
which spares a tuple and a switch between frames.

It must not change what the hook does. Where it might, there is no loop, and the hook is called as usual.
"""

import ast
import dis
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType, MethodType
from typing import Any, Protocol

from aiomr.job import Pair

Loop = Callable[[Iterator[Pair]], Iterator[Any]]

NO_LINE = 0  # the line number of the code that is added

_SELF, _RECORDS = ".self", ".records"  # not valid names, so they cannot clash
_SINK_METHODS = "add", "add_fields", "add_item"
_KIND = inspect.CO_GENERATOR | inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_FRAME_INSPECTORS = frozenset(
    ("locals", "vars", "dir", "eval", "exec", "_getframe", "currentframe", "breakpoint", "set_trace")
)


class Sink(Protocol):
    """Takes pairs as the loop's consumer would, had they been yielded to it."""

    def add(self, key: Any, value: Any, /) -> None: ...

    def add_fields(self, first: Any, second: Any, value: Any, /) -> None:
        """For the key `(first, second)`."""

    def add_item(self, key: Any, name: Any, number: Any, /) -> None:
        """For the value `{name: number}`."""


class _CannotFuse(Exception):
    pass


def fuse_loop(hook: object, sink: Sink | None = None) -> Loop | None:
    """A function of the records that yields, or gives to the sink, all that the hook would yield for each."""
    if type(hook) is not MethodType or type(function := hook.__func__) is not FunctionType:
        return None
    code = function.__code__
    if code.co_flags & _KIND != inspect.CO_GENERATOR or code.co_argcount != 3 or code.co_kwonlyargcount:
        return None
    if code.co_cellvars:  # a closure that outlives its record must keep that record's variables
        return None
    if _FRAME_INSPECTORS.intersection(code.co_names):
        return None
    source = "".join(linecache.getlines(code.co_filename))
    if not (loop := _with_loop(code, code.co_filename, source, sink is not None)):
        return None
    adders = tuple(getattr(sink, name, None) for name in _SINK_METHODS)
    return MethodType(
        FunctionType(loop, function.__globals__, None, adders, function.__closure__), hook.__self__
    )


@lru_cache
def _with_loop(code: CodeType, file: str, source: str, has_sink: bool) -> CodeType | None:
    try:
        with warnings.catch_warnings(action="ignore"):  # its author has seen them once
            module = ast.parse(source)
            if _compile_like(code, module, file) != code:  # the file has changed since it was loaded
                return None
            definition = _definition(code, module)
            if has_sink:
                _YieldToCall().generic_visit(definition)
            _add_loop(definition, code)
            loop = _compile_like(code, module, file)
    except (_CannotFuse, SyntaxError, ValueError, RecursionError):
        return None
    return loop if _outer_names(loop) == _outer_names(code) else None


def _compile_like(code: CodeType, module: ast.Module, file: str) -> CodeType:
    """Compile the whole file, since a function's surroundings decide what its names mean."""
    pending = [compile(module, file, "exec", dont_inherit=True)]
    for found in pending:
        if (found.co_qualname, found.co_firstlineno) == (code.co_qualname, code.co_firstlineno):
            return found
        pending += (constant for constant in found.co_consts if isinstance(constant, CodeType))
    raise _CannotFuse


def _definition(code: CodeType, module: ast.Module) -> ast.FunctionDef:
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef):
            first_line = (node.decorator_list[0] if node.decorator_list else node).lineno
            if (node.name, first_line) == (code.co_name, code.co_firstlineno):
                return node
    raise _CannotFuse


def _add_loop(function: ast.FunctionDef, code: CodeType) -> None:
    """Each record starts with no variables set, and releases its objects at its end, as a call does."""
    self, key, value, *variables = code.co_varnames
    _ReturnToBreak().generic_visit(function)
    each: list[ast.stmt] = [ast.While(ast.Constant(True), [*function.body, ast.Break()], [])]
    if variables:
        each.append(ast.Assign([ast.Name(name, ast.Store()) for name in variables], ast.Constant(None)))
        each.append(ast.Delete([ast.Name(name, ast.Del()) for name in variables]))
    each.append(_assign(self, _SELF))
    record = ast.Tuple([ast.Name(key, ast.Store()), ast.Name(value, ast.Store())], ast.Store())
    parameters = [self, _RECORDS, *(f".{name}" for name in _SINK_METHODS)]
    function.args = ast.arguments([], list(map(ast.arg, parameters)), None, [], [], None, [])
    function.body = [_assign(_SELF, self), ast.For(record, ast.Name(_RECORDS, ast.Load()), each, [])]
    function.body.append(
        ast.Expr(ast.YieldFrom(ast.Tuple([], ast.Load())))
    )  # a generator, even if no yield is left
    for node in ast.walk(function):
        if "lineno" in node._attributes and not hasattr(node, "lineno"):
            vars(node).update(lineno=NO_LINE, end_lineno=NO_LINE, col_offset=0, end_col_offset=0)


def _assign(name: str, source: str) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], ast.Name(source, ast.Load()))


class _ReturnToBreak(ast.NodeTransformer):
    def __init__(self) -> None:
        self._loops = 0

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return node
        if isinstance(node, ast.Return):
            if self._loops:  # where `break` means something else
                raise _CannotFuse
            return [ast.Expr(node.value or ast.Constant(None)), ast.Break()]
        is_loop = isinstance(node, ast.For | ast.While)
        self._loops += is_loop
        self.generic_visit(node)
        self._loops -= is_loop
        return node


class _YieldToCall(ast.NodeTransformer):
    """Leaves a `try` or a `with` as it is, since that would catch the sink's errors."""

    _LEFT = ast.FunctionDef | ast.AsyncFunctionDef | ast.Try | ast.TryStar | ast.With

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Expr(ast.Yield(ast.Tuple([key, value])) as original) if not _has_star([key, value]):
                name, arguments = _sink_call(key, value)
                function = ast.copy_location(ast.Name(f".{name}", ast.Load()), original)
                node.value = ast.copy_location(ast.Call(function, arguments, []), original)
                return node
        return node if isinstance(node, self._LEFT) else self.generic_visit(node)


def _sink_call(key: ast.expr, value: ast.expr) -> tuple[str, list[ast.expr]]:
    """The method of `Sink` that has the fewest objects made for it, and its arguments."""
    match key, value:
        case ast.Tuple([first, second]), _ if not _has_star([first, second]):
            return "add_fields", [first, second, value]
        case _, ast.Dict([ast.expr() as name], [number]):
            return "add_item", [key, name, number]
    return "add", [key, value]


def _has_star(items: list[ast.expr]) -> bool:
    return any(isinstance(item, ast.Starred) for item in items)


def _outer_names(code: CodeType) -> tuple[object, ...]:
    """From Python 3.12, a comprehension's variable counts as local, and may share its name with a global."""
    names = {step.argval for step in dis.get_instructions(code) if step.opname.endswith("_GLOBAL")}
    return names, code.co_freevars, code.co_cellvars
