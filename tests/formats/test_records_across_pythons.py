"""Records files that hold a job's own classes, read by another version of Python."""

import argparse
import asyncio.base_events
import inspect
import io
import struct
import subprocess
import sys
from pathlib import Path
from types import CodeType

import pytest

from aiomr import Records
from aiomr.runs import BlockWriter, read_block
from aiomr.runs.foreign_code import other_python as python_of
from aiomr.version import THIS_PYTHON
from tests.formats import own_classes
from tests.formats.helpers import refusal
from tests.servers import other_python


def run(python, *arguments, data=b""):
    """In a process of its own, since a reader prefers any class that it already holds."""
    command = [python, "-m", "tests.formats.own_classes", *arguments]
    done = subprocess.run(command, input=data, capture_output=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def relabelled(data, python):
    """The same file as if `python` had written it or, with None, in version 1, which does not say."""
    [offset] = struct.unpack("<Q", data[-16:-8])
    index = read_block(io.BytesIO(data[offset:]).read, len(data), offset).payload
    at = 4 + 8 * int.from_bytes(index[:4], "little")
    file = io.BytesIO()
    writer = BlockWriter(file.write)
    writer.seed = offset
    writer.add(index[:at] + (python.encode().ljust(8, b"\0") if python else b"") + index[at + 8 :], 1)
    return data[:8] + bytes([2 if python else 1]) + data[9:offset] + file.getvalue() + data[-16:]


@pytest.mark.servers
@pytest.mark.parametrize("version", [1, 2])
def test_fields_are_readable_and_code_is_refused_in_both_directions(version):
    ours, theirs = (sys.executable, THIS_PYTHON), (other_python.install(), other_python.VERSION)
    for (writer, name), (reader, _) in (ours, theirs), (theirs, ours):
        data = run(writer, "write")
        run(reader, "check", name, data=relabelled(data, None) if version == 1 else data)


def test_foreign_classes_can_be_stored_again():
    values = own_classes.read(relabelled(run(sys.executable, "write"), "3.99"))
    own_classes.check(values, "3.99")
    run(sys.executable, "check", "3.99", data=own_classes.written(values.items()))


def test_this_pythons_code_still_runs_from_version_1():
    values = own_classes.read(relabelled(run(sys.executable, "write"), None))
    assert (values["boats"][0].label, values["speed"]([0, 3])) == ("TERN (4.0 t)", [6])


def test_an_object_that_needs_its_code_to_load_is_refused_with_both_versions():
    class Parsed:
        def __reduce__(self):
            return lambda text: text.split(), ("a b",)

    message = refusal(Records(), relabelled(own_classes.written([(0, Parsed())]), "3.99"))
    assert f"stored by Python 3.99, and cannot run on Python {THIS_PYTHON}" in message


def test_this_pythons_code_is_never_taken_for_anothers():
    sources = [*map(inspect.getsource, (argparse, asyncio.base_events, inspect))]
    sources += ["def f(x):\n while x: x -= 1", "def f(x):\n while x is not None: x = None", "lambda x: +x"]
    codes = [compile(source, "", "exec") for source in sources]
    for code in codes:
        assert python_of(code.co_code) == "", code.co_qualname
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
