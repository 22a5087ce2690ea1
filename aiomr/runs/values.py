"""The encoding of values. This is the readable twin of `_values.pyx`.

A value is tagged throughout, or else it is one pickle: when it holds any other type, is nested deeply,
or holds one mutable object twice. In a run, the value of a row of `Rows` is the id of its column names and
then its fields, each a value by itself.
"""

import struct
from collections import Counter, defaultdict
from collections.abc import Collection
from datetime import date, datetime
from typing import Any

from aiomr.runs import classes as pickles
from aiomr.runs.classes import DATACLASS, ID_SIZE, NAMED_TUPLE, ClassTable
from aiomr.runs.column_names import ColumnNames
from aiomr.runs.limits import MAX_TAGGED_DEPTH, MAX_VALUE_SIZE, Corrupt, value_too_large

NONE, FALSE, TRUE, INT32, INT64, LONG, FLOAT, STR, BYTES, DATE, DATETIME = range(11)
TUPLE, LIST, SET, FROZENSET, DICT, COUNTER, TALLY, NAMED, INSTANCE, PICKLE, COLUMNS = range(11, 22)
SMALL = 128  # The tags from here on are the ints from 0 to 127.

_INT32, _INT64, _FLOAT = struct.Struct("<i"), struct.Struct("<q"), struct.Struct("<d")
_DATE, _DATETIME = struct.Struct(">HBB"), struct.Struct(">HBBBBBI")
_COLLECTIONS: dict[type, int] = {tuple: TUPLE, list: LIST, set: SET, frozenset: FROZENSET}
_COLLECTION_TYPES = {tag: cls for cls, tag in _COLLECTIONS.items()}


class _NeedsPickle(Exception):
    pass


def varint(n: int) -> bytes:
    return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + varint(n >> 7)


def encode_value(value: Any, classes: ClassTable | None = None, names: ColumnNames | None = None) -> bytes:
    """With `classes`, instances name their class by id, and the caller must store the table too."""
    if names is not None and classes is not None:
        return _encode_row(value, classes, names)
    try:
        writer = _Writer(classes)
        writer.write(value, 0)
        data = bytes(writer.out)
    except _NeedsPickle:
        data = bytes([PICKLE]) + pickles.dumps(value, classes)
    if len(data) > MAX_VALUE_SIZE:
        raise value_too_large()
    return data


def _encode_row(value: Any, classes: ClassTable, names: ColumnNames) -> bytes:
    names, fields = names.fitted(value)
    data = bytearray([COLUMNS]) + classes.column_id(names) + varint(len(fields))
    for field in fields:
        encoded = encode_value(field, classes)
        data += encoded[:1] + _INT32.pack(len(encoded) - 1) + encoded[1:] if encoded[0] == PICKLE else encoded
    if len(data) > MAX_VALUE_SIZE:
        raise value_too_large()
    return bytes(data)


def names_of(encoded: bytes, classes: ClassTable) -> ColumnNames | None:
    """The column names that an encoded value carries, if any."""
    return classes.resolve(encoded[1 : 1 + ID_SIZE]) if encoded[0] == COLUMNS else None


class _Writer:
    def __init__(self, classes: ClassTable | None) -> None:
        self.out = bytearray()
        self.classes = classes
        self.mutables: set[int] = set()

    def write(self, value: Any, depth: int) -> None:
        if len(self.out) > MAX_VALUE_SIZE:  # a pickle writes a repeated object once
            raise _NeedsPickle
        if scalar := _encode_scalar(value):
            self.out += scalar
            return
        if depth >= MAX_TAGGED_DEPTH or id(value) in self.mutables:
            raise _NeedsPickle
        if not isinstance(value, tuple | frozenset):
            self.mutables.add(id(value))
        head, contents = self._open(value)
        self.out += head + varint(len(contents))
        for item in contents:
            self.write(item, depth + 1)
            if isinstance(contents, dict):
                self.write(contents[item], depth + 1)

    def _open(self, value: Any) -> tuple[bytes, Collection[Any]]:
        cls = type(value)
        if cls in _COLLECTIONS:
            return bytes([_COLLECTIONS[cls]]), value
        if cls is dict or cls is Counter:
            return bytes([DICT if cls is dict else COUNTER]), value
        if cls is defaultdict and value.default_factory is int:
            return bytes([TALLY]), value
        if self.classes is not None:
            form, class_id = self.classes.describe(cls)
            if form == NAMED_TUPLE:
                return bytes([NAMED]) + class_id, tuple(tuple.__iter__(value))
            if form == DATACLASS:
                return bytes([INSTANCE]) + class_id, value.__dict__
        raise _NeedsPickle


def _encode_scalar(value: Any) -> bytes | None:
    cls = type(value)
    if value is None or cls is bool:
        return bytes([NONE if value is None else TRUE if value else FALSE])
    if cls is int:
        return _encode_int(value)
    if cls is float:
        return bytes([FLOAT]) + _FLOAT.pack(value)
    if cls is str or cls is bytes:
        data: bytes = value if cls is bytes else value.encode("utf-8", "surrogatepass")
        return bytes([BYTES if cls is bytes else STR]) + varint(len(data)) + data
    if cls is date:
        return bytes([DATE]) + _DATE.pack(value.year, value.month, value.day)
    if cls is datetime and value.tzinfo is None and not value.fold:
        return bytes([DATETIME]) + _DATETIME.pack(*value.timetuple()[:6], value.microsecond)
    return None


def _encode_int(n: int) -> bytes:
    if 0 <= n < 128:
        return bytes([SMALL + n])
    if -(2**31) <= n < 2**31:
        return bytes([INT32]) + _INT32.pack(n)
    if -(2**63) <= n < 2**63:
        return bytes([INT64]) + _INT64.pack(n)
    size = n.bit_length() // 8 + 1
    return bytes([LONG]) + varint(size) + n.to_bytes(size, "little", signed=True)


def decode_value(data: bytes, classes: ClassTable | None = None) -> Any:
    """The value that `data`, all of it, encodes. Raises Corrupt."""
    if data[:1] == bytes([PICKLE]):
        return pickles.loads(data[1:], classes)
    reader = ValueReader(data)
    try:
        read = _read_row if data[:1] == bytes([COLUMNS]) else _read
        value = read(reader, ClassTable() if classes is None else classes, 0)
    except (ValueError, TypeError, OverflowError) as error:
        raise Corrupt(f"A value is malformed: {error}") from None
    if not reader.at_end():
        raise Corrupt("A value has bytes left over.")
    return value


class ValueReader:
    """A position in some bytes."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def at_end(self) -> bool:
        return self._position == len(self._data)

    def next_is(self, tag: int) -> bool:
        return self._data[self._position : self._position + 1] == bytes([tag])

    def take(self, size: int) -> bytes:
        start, self._position = self._position, self._position + size
        if self._position > len(self._data):
            raise Corrupt("The data is cut short.")
        return bytes(self._data[start : self._position])

    def varint(self) -> int:
        n = 0
        for shift in range(0, 35, 7):
            [byte] = self.take(1)
            n |= (byte & 127) << shift
            if byte < 128:
                return n
        raise Corrupt("A length is too long.")


def _read_row(reader: ValueReader, classes: ClassTable, depth: int) -> Any:
    names = classes.resolve(reader.take(1 + ID_SIZE)[1:])
    if type(names) is not ColumnNames or reader.varint() != names.field_count:
        raise Corrupt("A row does not match its column names.")
    fields = []
    for _ in range(names.field_count):
        if reader.next_is(PICKLE):
            fields.append(pickles.loads(reader.take(int.from_bytes(reader.take(5)[1:], "little")), classes))
        else:
            fields.append(_read(reader, classes, depth))
    return names.value_of(fields)


def _read(reader: ValueReader, classes: ClassTable, depth: int) -> Any:
    [tag] = reader.take(1)
    if tag < TUPLE or tag >= SMALL:
        return _read_scalar(reader, tag)
    if tag >= PICKLE or depth >= MAX_TAGGED_DEPTH:
        raise Corrupt("A value has an unknown tag, or is nested too deeply.")
    cls: Any = (
        classes.resolve(reader.take(ID_SIZE)) if tag in (NAMED, INSTANCE) else _COLLECTION_TYPES.get(tag)
    )
    if tag < DICT or tag == NAMED:
        items = [_read(reader, classes, depth + 1) for _ in range(reader.varint())]
        return tuple.__new__(cls, items) if tag == NAMED else cls(items)
    value: Any = {} if tag == DICT else Counter() if tag == COUNTER else defaultdict(int)
    if tag == INSTANCE:
        value = object.__new__(cls)
    contents = value.__dict__ if tag == INSTANCE else value
    for _ in range(reader.varint()):
        name = _read(reader, classes, depth + 1)
        contents[name] = _read(reader, classes, depth + 1)
    return value


def _read_scalar(reader: ValueReader, tag: int) -> Any:
    if tag >= SMALL:
        return tag - SMALL
    if tag <= TRUE:
        return (None, False, True)[tag]
    if tag in (LONG, STR, BYTES):
        data = reader.take(reader.varint())
        if tag == LONG:
            return int.from_bytes(data, "little", signed=True)
        return data if tag == BYTES else data.decode("utf-8", "surrogatepass")
    layout = {INT32: _INT32, INT64: _INT64, FLOAT: _FLOAT, DATE: _DATE, DATETIME: _DATETIME}[tag]
    fields = layout.unpack(reader.take(layout.size))
    return date(*fields) if tag == DATE else datetime(*fields) if tag == DATETIME else fields[0]
