import pickle
import subprocess
import sys
import threading
from collections import OrderedDict, defaultdict, namedtuple
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import Enum

import cloudpickle
import pytest
from hypothesis import given

from aiomr.errors import DataError
from aiomr.runs import ClassTable, Corrupt
from aiomr.runs.classes import MAX_CLASSES
from tests.runs.harness import examples, implementation, same
from tests.runs.strategies import values


def local_instances():
    """Instances of classes that can only travel by value, as a job's do."""

    @dataclass(frozen=True)
    class Reading:
        at: int
        tags: list = field(default_factory=list)

    @dataclass(slots=True)
    class Slim:
        at: int

    return [Reading(1, ["a"]), namedtuple("Point", "x y")(1, 2.0), Slim(2), Enum("Colour", "RED").RED]


@examples(200)
@given(values)
def test_a_value_comes_back_as_it_was(impl, value):
    same(impl.decode_value(impl.encode_value(value)), value)


@examples(300)
@given(values)
def test_compiled_and_twin_write_the_same_bytes(value):
    assert implementation("compiled").encode_value(value) == implementation("python").encode_value(value)


def test_the_stored_format_has_not_changed(impl):
    value = [None, True, 5, -5, 2**40, 2**64, 0.5, "é", b"b", (), {1: {2}}, datetime(2020, 1, 2, 3, 4, 5, 6)]
    stored = bytes.fromhex(
        "0c0c 00 02 85 03fbffffff 040000000000010000 0509000000000000000001 06000000000000e03f 0702c3a9"
        "080162 0b00 0f01810d0182 0a07e4010203040500000006"
    )
    assert impl.encode_value(value) == stored
    same(impl.decode_value(stored), value)


@pytest.mark.parametrize(
    "value",
    [Decimal("1.10"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), [1j], datetime(2020, 1, 1, fold=1)],
)
def test_other_types_are_pickled(impl, value):
    for classes in None, ClassTable():
        same(impl.decode_value(impl.encode_value(value, classes), classes), value)


def test_an_object_travels_even_if_its_type_cannot(impl):
    classes = ClassTable()
    assert list(impl.decode_value(impl.encode_value(iter([1, 2]), classes), classes)) == [1, 2]
    assert impl.decode_value(impl.encode_value(lambda: 7, classes), classes)() == 7
    assert len(classes) == 0


@pytest.mark.parametrize("others", [0, 20])
def test_cycles_and_shared_objects_keep_their_shape(impl, others):
    row = [0]
    value = [*([] for _ in range(others)), row, row]
    back = impl.decode_value(impl.encode_value(value))
    assert back == value
    assert back[-1] is back[-2]
    row.append(value)
    back = impl.decode_value(impl.encode_value(value))
    assert back[-1][1] is back


def test_deep_values_work_or_fail_cleanly(impl):
    def nested(depth):
        value = ()
        for _ in range(depth):
            value = (value,)
        return value

    for depth in 30, 31, 32, 33, 150:
        assert impl.decode_value(impl.encode_value(nested(depth))) == nested(depth)
    with pytest.raises(DataError, match="cannot be pickled"):
        impl.encode_value(nested(200_000))


def test_what_cannot_be_pickled_is_named_and_does_not_spoil_the_next(impl):
    classes = ClassTable()
    with pytest.raises(DataError, match=r"type list cannot be pickled.*lock"):
        impl.encode_value([Decimal(1), threading.Lock()], classes)
    assert impl.decode_value(impl.encode_value(Decimal(2), classes)) == 2


def test_instances_are_small_and_come_back_as_the_class_that_is_held(impl):
    for value in local_instances():
        writing, reading = ClassTable(), ClassTable()
        data = impl.encode_value(value, writing)
        assert data == implementation("python").encode_value(value, ClassTable())
        assert len(data) < 150
        methods = dict(vars(type(value)))
        reading.adopt(writing.export())
        back = impl.decode_value(data, reading)
        assert back == value
        assert type(back) is type(value)
        assert all(vars(type(value))[name] is method for name, method in methods.items())


READER = """
import pickle, sys
from aiomr.runs import ClassTable, decode_value
job, exported, encoded = pickle.load(sys.stdin.buffer)
held = pickle.loads(job)
classes = ClassTable()
classes.adopt(exported)
values = [decode_value(data, classes) for data in encoded]
print(values, [a == b for a, b in zip(held, values)])
"""


@pytest.mark.parametrize("held", [0, 4])
def test_another_process_reads_instances_whether_or_not_it_holds_their_classes(held):
    instances, classes = local_instances(), ClassTable()
    job = cloudpickle.dumps(instances[:held])
    encoded = [implementation("python").encode_value(value, classes) for value in instances]
    message = pickle.dumps((job, classes.export(), encoded))
    reader = subprocess.run([sys.executable, "-c", READER], input=message, stdout=subprocess.PIPE, check=True)
    expected = f"{instances} {[True] * held}".replace("local_instances.<locals>.", "")
    assert reader.stdout.decode().strip().replace("local_instances.<locals>.", "") == expected


def test_a_class_is_forgotten_with_its_table(impl):
    classes, Row = ClassTable(), namedtuple("Row", "n")
    for value in Row(1), [Row(1), Decimal(1)]:
        data = impl.encode_value(value, classes)
        assert impl.decode_value(data, classes) == value
        with pytest.raises(Corrupt, match="not stored with it"):
            impl.decode_value(data, ClassTable())


def test_a_class_made_for_every_value_does_not_grow_the_table_for_ever(impl):
    classes = ClassTable()
    for i in range(MAX_CLASSES + 5):
        value = namedtuple("Row", "n")(i)
        assert impl.decode_value(impl.encode_value(value, classes), classes).n == i
    assert len(classes) == MAX_CLASSES


@pytest.mark.parametrize(
    "stored",
    [
        "",
        "8080",
        "03ff",
        "0705 61",
        "0701 ff",
        "0bffffffff0f",
        "0d010c00",
        "0900000000",
        "15",
        "0c01" * 40 + "00",
    ],
)
def test_malformed_bytes_are_corrupt(impl, stored):
    with pytest.raises(Corrupt):
        impl.decode_value(bytes.fromhex(stored))
