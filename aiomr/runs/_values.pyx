"""The encoding of values. `values.py` is the definition."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.datetime cimport (
    PyDate_CheckExact, PyDateTime_CheckExact, datetime_fold, datetime_tzinfo, import_datetime,
)
from cpython.dict cimport PyDict_Next, PyDict_SetItem, PyDict_Size
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DecodeUTF8

from libc.string cimport memcpy, memmove

from aiomr.runs._bytes cimport *
from aiomr.runs._cells cimport *

import collections

from aiomr.runs import classes as pickles
from aiomr.runs import limits
from aiomr.runs.column_names import ColumnNames

import_datetime()

cdef object Counter = collections.Counter, defaultdict = collections.defaultdict
cdef object new_tuple = tuple.__new__, new_object = object.__new__, new_dict = dict.__new__
cdef size_t MAX_SIZE = limits.MAX_VALUE_SIZE, ID_SIZE = pickles.ID_SIZE
cdef int MAX_DEPTH = limits.MAX_TAGGED_DEPTH, NAMED_TUPLE = pickles.NAMED_TUPLE, DATACLASS = pickles.DATACLASS

cdef enum:
    WRITTEN = 0, NOT_WRITTEN = 1  # What the writing functions return. If none can, the value is pickled.
    FEW = 8
    RECENT = 64  # Slots in each of the caches below.

cdef struct Writer:
    Bytes* out
    size_t limit  # Of out.size.
    PyObject* classes
    size_t mutables  # How many were met. The first few addresses are in `few`, and the rest in a set.
    void* few[FEW]
    PyObject* more


# The latest column names by their id, which is a digest, and the latest short names of dicts' items.
cdef u64 recent_ids[RECENT]
cdef list recent_names = [None] * RECENT, recent_items = [""] * RECENT


cdef int write_value(Bytes* out, object value, object classes) except -1:
    cdef size_t start = out.size
    if write_scalar(out, value) != WRITTEN and write_tagged(out, value, classes) != WRITTEN:
        out.size = start
        pickled = pickles.dumps(value, classes)
        put_byte(out, PICKLE)
        put(out, PyBytes_AS_STRING(pickled), PyBytes_GET_SIZE(pickled))
    if out.size - start > MAX_SIZE:
        raise limits.value_too_large()
    return 0


cdef int write_row(Bytes* out, object value, object names, object classes) except -1:
    cdef size_t start = out.size
    names, fields = names.fitted(value)
    cdef bytes id = classes.column_id(names)
    write_row_head(out, id, len(fields))
    for field in fields:
        write_field(out, field, classes)
    if out.size - start > MAX_SIZE:
        raise limits.value_too_large()
    return 0


cdef int write_cells(Bytes* out, const u8* id, const Cell* cells, size_t count, object classes) except -1:
    cdef size_t i, start = out.size
    cdef const Cell* cell
    cdef u8* to
    write_row_head(out, id, count)
    for i in range(count):
        cell = cells + i
        if cell.kind == INT_CELL:
            write_int(out, cell.number)
        elif cell.kind == STR_CELL or cell.kind == BYTES_CELL:
            write_sized(out, STR if cell.kind == STR_CELL else BYTES, cell.data, cell.number)
        elif cell.kind == FLOAT_CELL:
            to = extend(out, 9)
            to[0] = FLOAT
            store64(to + 1, cell.number)
        elif cell.kind == NULL_CELL or cell.kind == BOOL_CELL:
            put_byte(out, NONE if cell.kind == NULL_CELL else TRUE if cell.number else FALSE)
        elif cell.kind == DATE_CELL:
            put_byte(out, DATE)
            store_days(extend(out, DATE_SIZE), cell.number)
        elif cell.kind == DATETIME_CELL:
            put_byte(out, DATETIME)
            store_microseconds(extend(out, DATETIME_SIZE), cell.number)
        else:
            write_field(out, <object><PyObject*>cell.data, classes)
    if out.size - start > MAX_SIZE:
        raise limits.value_too_large()
    return 0


cdef inline int write_row_head(Bytes* out, const u8* id, size_t count) except -1:
    cdef u8* to = extend(out, 9)
    to[0] = COLUMNS
    store64(to + 1, load64(id))
    return put_varint(out, count)


cdef int write_field(Bytes* out, object value, object classes) except -1:
    """A pickle does not end itself, so among fields it has its size before it."""
    cdef size_t start = out.size, size
    write_value(out, value, classes)
    if out.data[start] == PICKLE:
        size = out.size - start - 1
        extend(out, 4)
        memmove(out.data + start + 5, out.data + start + 1, size)
        store32(out.data + start + 1, size)
    return 0


cdef int write_tagged(Bytes* out, object value, object classes) except -1:
    cdef Writer w
    w.out, w.limit, w.classes, w.mutables, w.more = out, out.size + MAX_SIZE, <PyObject*>classes, 0, NULL
    try:
        return write_container(&w, value, 0)
    finally:
        Py_XDECREF(w.more)


cdef inline int write_item(Writer* w, object value, int depth) except -1:
    if w.out.size > w.limit:
        return NOT_WRITTEN
    return WRITTEN if write_scalar(w.out, value) == WRITTEN else write_container(w, value, depth)


cdef inline int write_scalar(Bytes* out, object value) except -1:
    cdef int overflow
    cdef i64 n
    if write_number(out, value):
        return WRITTEN
    if type(value) is int:
        n = PyLong_AsLongLongAndOverflow(value, &overflow)
        return write_long(out, value) if overflow else write_int(out, n)
    if type(value) is str and PyUnicode_IS_COMPACT_ASCII(value):
        return write_sized(out, STR, PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
    if type(value) is tuple or type(value) is dict:
        return NOT_WRITTEN
    return write_other_scalar(out, value)


cdef int write_other_scalar(Bytes* out, object value) except -1:
    if value is None or type(value) is bool:
        return put_byte(out, NONE if value is None else TRUE if value is True else FALSE)
    if type(value) is str:
        value = PyUnicode_AsEncodedString(value, "utf-8", "surrogatepass")
        return write_sized(out, STR, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
    if type(value) is bytes:
        return write_sized(out, BYTES, PyBytes_AS_STRING(value), PyBytes_GET_SIZE(value))
    if PyDate_CheckExact(value):
        put_byte(out, DATE)
        store_date(extend(out, DATE_SIZE), value)
        return WRITTEN
    if PyDateTime_CheckExact(value) and datetime_tzinfo(value) is None and not datetime_fold(value):
        put_byte(out, DATETIME)
        store_datetime(extend(out, DATETIME_SIZE), value)
        return WRITTEN
    return NOT_WRITTEN


cdef int write_long(Bytes* out, object n) except -1:
    data = n.to_bytes(n.bit_length() // 8 + 1, "little", signed=True)
    return write_sized(out, LONG, PyBytes_AS_STRING(data), PyBytes_GET_SIZE(data))


cdef inline int write_head(Bytes* out, u8 tag, size_t count) except -1:
    put_byte(out, tag)
    return put_varint(out, count)


cdef inline int write_sized(Bytes* out, u8 tag, const void* data, size_t size) except -1:
    if size > MAX_SIZE:
        raise limits.value_too_large()
    write_head(out, tag, size)
    return put(out, data, size)


cdef int write_container(Writer* w, object value, int depth) except -1:
    if depth >= MAX_DEPTH:
        return NOT_WRITTEN
    if type(value) is tuple:
        put_byte(w.out, TUPLE)
        return write_fields(w, value, depth + 1)
    if not isinstance(value, tuple) and type(value) is not frozenset and met_before(w, value):
        return NOT_WRITTEN
    if type(value) is dict or type(value) is Counter:
        put_byte(w.out, DICT if type(value) is dict else COUNTER)
        return write_items(w, value, depth + 1)
    if type(value) is list or type(value) is set or type(value) is frozenset:
        put_byte(w.out, LIST if type(value) is list else SET if type(value) is set else FROZENSET)
        return write_fields(w, tuple(value), depth + 1)
    if type(value) is defaultdict and value.default_factory is int:
        put_byte(w.out, TALLY)
        return write_items(w, value, depth + 1)
    return write_instance(w, value, depth + 1)


cdef int write_instance(Writer* w, object value, int depth) except -1:
    classes = <object>w.classes
    if classes is None:
        return NOT_WRITTEN
    described = (<dict>classes.described).get(type(value)) or classes.describe(type(value))
    cdef int form = <object>PyTuple_GET_ITEM(described, 0)
    if form != NAMED_TUPLE and form != DATACLASS:
        return NOT_WRITTEN
    put_byte(w.out, NAMED if form == NAMED_TUPLE else INSTANCE)
    put(w.out, PyBytes_AS_STRING(<object>PyTuple_GET_ITEM(described, 1)), ID_SIZE)
    return write_fields(w, value, depth) if form == NAMED_TUPLE else write_items(w, value.__dict__, depth)


cdef inline int write_fields(Writer* w, object fields, int depth) except -1:
    cdef Py_ssize_t i
    put_varint(w.out, PyTuple_GET_SIZE(fields))
    for i in range(PyTuple_GET_SIZE(fields)):
        if write_item(w, <object>PyTuple_GET_ITEM(fields, i), depth) != WRITTEN:
            return NOT_WRITTEN
    return WRITTEN


cdef int write_items(Writer* w, object items, int depth) except -1:
    """Writing an item can let another thread run, which may change the dict."""
    cdef Py_ssize_t position = 0, left = PyDict_Size(items)
    cdef PyObject* name
    cdef PyObject* item
    put_varint(w.out, left)
    while PyDict_Next(items, &position, &name, &item):
        held_name, held_item = <object>name, <object>item
        if write_item(w, held_name, depth) != WRITTEN or write_item(w, held_item, depth) != WRITTEN:
            return NOT_WRITTEN
        left -= 1
    if left:
        raise RuntimeError("dictionary changed size during iteration")
    return WRITTEN


cdef inline bint met_before(Writer* w, object value) except -1:
    cdef size_t i
    for i in range(min(w.mutables, <size_t>FEW)):
        if w.few[i] == <void*>value:
            return True
    w.mutables += 1
    if w.mutables > FEW:
        return met_among_many(w, <size_t><void*>value)
    w.few[w.mutables - 1] = <void*>value
    return False


cdef bint met_among_many(Writer* w, object address) except -1:
    if w.more == NULL:
        more = set()
        Py_INCREF(more)
        w.more = <PyObject*>more
    if address in <set>w.more:
        return True
    (<set>w.more).add(address)
    return False


cdef object read_value(const u8* data, size_t size, object classes):
    cdef Cursor c = Cursor(data, data + size)
    if size == 1 and data[0] >= SMALL:
        return <long>data[0] - SMALL
    if size and data[0] == PICKLE:
        return pickles.loads(to_bytes(data + 1, size - 1), classes)
    try:
        value = read_row(&c, classes) if size and data[0] == COLUMNS else read_item(&c, classes, 0)
    except (ValueError, TypeError, OverflowError) as error:
        raise limits.Corrupt(f"A value is malformed: {error}") from None
    if c.at != c.end:
        malformed("A value has bytes left over.")
    return value


cdef object names_at(const u8* id, object classes):
    cdef size_t slot = id[0] % RECENT
    if recent_ids[slot] == load64(id) and (names := recent_names[slot]) is not None:
        return names
    stored = to_bytes(id, ID_SIZE)
    names = pickles.class_by_id(stored) if classes is None else classes.resolve(stored)
    if type(names) is not ColumnNames:
        malformed("A row does not match its column names.")
    recent_ids[slot] = load64(id)
    recent_names[slot] = names
    return names


cdef object read_row(Cursor* c, object classes):
    names = names_at(take(c, 9) + 1, classes)
    columns = <object>PyTuple_GET_ITEM(names, 1)
    cdef Py_ssize_t count = PyTuple_GET_SIZE(columns) if type(columns) is tuple else 1, i
    if take_varint(c) != count:
        malformed("A row does not match its column names.")
    if type(columns) is not tuple:
        return read_field(c, classes)
    if <object>PyTuple_GET_ITEM(names, 2):
        return {name: read_field(c, classes) for name in <tuple>columns}
    fields = PyTuple_New(count)
    for i in range(count):
        field = read_field(c, classes)
        Py_INCREF(field)
        PyTuple_SET_ITEM(fields, i, field)
    return fields


cdef inline object read_field(Cursor* c, object classes):
    cdef size_t size
    if c.at == c.end or c.at[0] != PICKLE:
        return read_item(c, classes, 0)
    size = load32(take(c, 5) + 1)
    return pickles.loads(to_bytes(take(c, size), size), classes)


cdef object read_cell(Cursor* c, Cell* cell, object classes):
    """Read a row's next field. If it has no cell of its own kind, the result is its object."""
    cdef u8 tag = take(c, 1)[0]
    cell.kind = INT_CELL
    if tag >= SMALL:
        cell.number = tag - SMALL
    elif tag == INT32:
        cell.number = <int>load32(take(c, 4))
    elif tag == INT64 or tag == FLOAT:
        cell.kind, cell.number = INT_CELL if tag == INT64 else FLOAT_CELL, load64(take(c, 8))
    elif tag == STR or tag == BYTES:
        cell.kind, cell.number = STR_CELL if tag == STR else BYTES_CELL, take_varint(c)
        cell.data = take(c, cell.number)
    elif tag <= TRUE:
        cell.kind, cell.number = NULL_CELL if tag == NONE else BOOL_CELL, tag == TRUE
    elif tag == DATE:
        cell.kind, cell.number = DATE_CELL, load_days(take(c, DATE_SIZE))
    elif tag == DATETIME:
        cell.kind, cell.number = DATETIME_CELL, load_microseconds(take(c, DATETIME_SIZE))
    else:
        cell.kind, c.at = OBJECT_CELL, c.at - 1
        return read_field(c, classes)


cdef object read_item(Cursor* c, object classes, int depth):
    cdef u8 tag = take(c, 1)[0]
    cdef size_t size
    if tag >= SMALL:
        return <long>tag - SMALL
    if tag == STR or tag == BYTES or tag == LONG:
        size = take_varint(c)
        if tag == STR:
            return PyUnicode_DecodeUTF8(<const char*>take(c, size), size, "surrogatepass")
        data = to_bytes(take(c, size), size)
        return data if tag == BYTES else int.from_bytes(data, "little", signed=True)
    if tag == INT32:
        return <int>load32(take(c, 4))
    if tag == INT64:
        return <i64>load64(take(c, 8))
    if tag == FLOAT:
        return as_double(load64(take(c, 8)))
    if tag <= TRUE:
        return None if tag == NONE else tag == TRUE
    if tag == DATE:
        return load_date(take(c, DATE_SIZE))
    if tag == DATETIME:
        return load_datetime(take(c, DATETIME_SIZE), None)
    if tag >= PICKLE or depth >= MAX_DEPTH:
        malformed("A value has an unknown tag, or is nested too deeply.")
    return read_container(c, tag, classes, depth + 1)


cdef object read_container(Cursor* c, u8 tag, object classes, int depth):
    if tag == TUPLE:
        return read_fields(c, classes, depth)
    if tag == DICT:
        return read_items(c, {}, classes, depth)
    if tag == LIST:
        return list(read_fields(c, classes, depth))
    if tag == SET:
        return set(read_fields(c, classes, depth))
    if tag == FROZENSET:
        return frozenset(read_fields(c, classes, depth))
    if tag == COUNTER or tag == TALLY:
        return read_items(c, new_dict(Counter) if tag == COUNTER else defaultdict(int), classes, depth)
    class_id = to_bytes(take(c, ID_SIZE), ID_SIZE)
    cls = pickles.class_by_id(class_id) if classes is None else classes.resolve(class_id)
    if tag == NAMED:
        return new_tuple(cls, read_fields(c, classes, depth))
    value = new_object(cls)
    read_items(c, value.__dict__, classes, depth)
    return value


cdef tuple read_fields(Cursor* c, object classes, int depth):
    cdef Py_ssize_t i, count = take_varint(c)
    if count > c.end - c.at:
        malformed("The data is cut short.")
    fields = PyTuple_New(count)
    for i in range(count):
        field = read_item(c, classes, depth)
        Py_INCREF(field)
        PyTuple_SET_ITEM(fields, i, field)
    return fields


cdef object read_items(Cursor* c, object items, object classes, int depth):
    cdef i64 _
    for _ in range(take_varint(c)):
        name = read_name(c, classes, depth)
        PyDict_SetItem(items, name, read_item(c, classes, depth))
    return items


cdef inline object read_name(Cursor* c, object classes, int depth):
    """The same few names come back in dict after dict, and a str that is reused has its hash already."""
    if c.end - c.at < 3 or c.at[0] != STR or not 0 < c.at[1] < min(<Py_ssize_t>32, c.end - c.at - 1):
        return read_item(c, classes, depth)
    cdef size_t size = c.at[1], slot = (c.at[2] * 7 + c.at[size + 1] * 3 + size) % RECENT
    name = recent_items[slot]
    if compare(<u8*>PyUnicode_DATA(name), PyUnicode_GET_LENGTH(name), c.at + 2, size) == 0:
        c.at += size + 2
        return name
    name = read_item(c, classes, depth)
    if PyUnicode_IS_COMPACT_ASCII(name):
        recent_items[slot] = name
    return name


def encode_value(value, classes=None, names=None):
    """With `classes`, instances name their class by id, and the caller must store the table too."""
    cdef Bytes out = Bytes(NULL, 0, 0)
    try:
        if names is None or classes is None:
            write_value(&out, value, classes)
        else:
            write_row(&out, value, names, classes)
        return to_bytes(out.data, out.size)
    finally:
        release(&out)


def decode_value(data, classes=None):
    """The value that `data`, all of it, encodes. Raises Corrupt."""
    cdef bytes whole = bytes(data)
    return read_value(whole, len(whole), classes)
