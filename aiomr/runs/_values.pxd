from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from aiomr.runs._bytes cimport Bytes, Cursor, as_bits, extend, i64, put_byte, store64, u8
from aiomr.runs._cells cimport Cell

cdef extern from *:
    """
    #if PY_VERSION_HEX < 0x030C0000
    #define aiomr_is_compact(n) ((size_t)(Py_SIZE(n) + 1) < 3)
    #define aiomr_compact_value(n) (Py_SIZE(n) * (Py_ssize_t)((PyLongObject*)(n))->ob_digit[0])
    #else
    #define aiomr_is_compact(n) PyUnstable_Long_IsCompact((PyLongObject*)(n))
    #define aiomr_compact_value(n) PyUnstable_Long_CompactValue((PyLongObject*)(n))
    #endif
    """
    bint is_compact "aiomr_is_compact"(object) noexcept  # Whether an int has at most one digit.
    Py_ssize_t compact_value "aiomr_compact_value"(object) noexcept

cdef enum Tag:
    NONE, FALSE, TRUE, INT32, INT64, LONG, FLOAT, STR, BYTES, DATE, DATETIME
    TUPLE, LIST, SET, FROZENSET, DICT, COUNTER, TALLY, NAMED, INSTANCE, PICKLE, COLUMNS
    SMALL = 128

# `classes` is a ClassTable or None, as for encode_value and decode_value.
# After an error, `out` may end in part of the value.
cdef int write_value(Bytes* out, object value, object classes) except -1
cdef object read_value(const u8* data, size_t size, object classes)

# The values of `Rows`. `names` is a ColumnNames, and `id` points to the id of one.
cdef int write_row(Bytes* out, object value, object names, object classes) except -1
cdef int write_cells(Bytes* out, const u8* id, const Cell* cells, size_t count, object classes) except -1
cdef object names_at(const u8* id, object classes)
cdef object read_cell(Cursor* c, Cell* cell, object classes)


cdef inline int write_int(Bytes* out, i64 n) except -1:
    cdef u8* to
    if 0 <= n < 128:
        return put_byte(out, SMALL + n)
    cdef bint narrow = n == <int>n
    to = extend(out, 5 if narrow else 9)
    to[0] = INT32 if narrow else INT64
    store64(to + 1, n)
    return 0


cdef inline bint write_number(Bytes* out, object value) except -1:
    """Write a float or a modest int without a call. False for any other value."""
    cdef u8* to
    if type(value) is int and is_compact(value):
        write_int(out, compact_value(value))
    elif type(value) is float:
        to = extend(out, 9)
        to[0] = FLOAT
        store64(to + 1, as_bits(PyFloat_AS_DOUBLE(value)))
    else:
        return False
    return True


cdef inline bint write_numbers(Bytes* out, object value) except -1:
    """The same for one number or a short tuple of them, which is what most maps yield."""
    cdef size_t start = out.size
    cdef Py_ssize_t i
    cdef u8* to
    if type(value) is not tuple or PyTuple_GET_SIZE(value) >= 128:
        return write_number(out, value)
    to = extend(out, 2)
    to[0], to[1] = TUPLE, PyTuple_GET_SIZE(value)
    for i in range(PyTuple_GET_SIZE(value)):
        if not write_number(out, <object>PyTuple_GET_ITEM(value, i)):
            out.size = start
            return False
    return True
