# cython: auto_pickle=False
"""The order-preserving encoding of keys. `keys.py` is the definition, and handles the rarest numbers."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_GET_SIZE
from cpython.datetime cimport PyDate_CheckExact, PyDateTime_CheckExact, datetime_tzinfo, import_datetime
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from cpython.unicode cimport PyUnicode_AsEncodedString, PyUnicode_DecodeUTF8
from libc.math cimport fabs, signbit
from libc.string cimport memchr, memcpy, memset

from aiomr.runs._bytes cimport *
from aiomr.runs._cells cimport *

from datetime import UTC as _UTC

from aiomr import job
from aiomr.runs import keys as twin
from aiomr.runs import limits
from aiomr.runs.normalize import normalize

cdef extern from "Python.h":
    object PyUnicode_New(Py_ssize_t size, Py_UCS4 largest)

import_datetime()

cdef enum:
    NONE = 1, ZERO = 12, NOT_A_NUMBER = 23
    DATE = 24, NAIVE = 25, AWARE = 26, BYTES = 27, STR = 28, TUPLE = 29
    LONG = 9, INFINITE = 10
    AS_INT = 0, AS_FLOAT = 1, AS_BOOL = 2, AS_NEGATIVE_ZERO = 3

cdef object Desc = job.Desc, UTC = _UTC
cdef size_t MAX_SIZE = limits.MAX_KEY_SIZE
cdef int MAX_DEPTH = limits.MAX_KEY_DEPTH

cdef struct Writer:
    Bytes* out
    Bytes* marks
    size_t limit  # Of out.size.
    size_t numbers


cdef int write_key(Bytes* out, Bytes* marks, object key) except -1:
    cdef Writer w = Writer(out, marks, out.size + MAX_SIZE, 0)
    marks.size = 0
    write_field(&w, key, 0)
    if out.size > w.limit:
        raise limits.key_too_large()
    return 0


cdef int write_key_fields(Bytes* out, Bytes* marks, object first, object second) except -1:
    cdef Writer w = Writer(out, marks, out.size + MAX_SIZE, 0)
    marks.size = 0
    put_byte(out, TUPLE)
    write_field(&w, first, 1)
    write_field(&w, second, 1)
    put_byte(out, END)
    if out.size > w.limit:
        raise limits.key_too_large()
    return 0


cdef int write_key_cells(Bytes* out, Bytes* marks, const Cell* cells, size_t count, bint is_tuple) except -1:
    cdef Writer w = Writer(out, marks, out.size + MAX_SIZE, 0)
    cdef size_t i
    marks.size = 0
    if is_tuple:
        put_byte(out, TUPLE)
    for i in range(count):
        write_cell(&w, cells + i, is_tuple)
    if is_tuple:
        put_byte(out, END)
    if out.size > w.limit:
        raise limits.key_too_large()
    return 0


cdef inline int write_cell(Writer* w, const Cell* cell, int depth) except -1:
    cdef i64 n = cell.number
    if cell.kind == STR_CELL:
        if n < 8:  # With no str's header before it, a short text cannot be loaded by whole words.
            return write_short_text(w, cell.data, n)
        return write_text(w, cell.data, n)
    if (cell.kind == INT_CELL or cell.kind == BOOL_CELL) and <u64>n != <u64>1 << 63:
        add_mark(w, AS_BOOL if cell.kind == BOOL_CELL else AS_INT)
        return write_number(w, n < 0, 2 * <u64>(-n if n < 0 else n), 0)
    if cell.kind == FLOAT_CELL and fabs(as_double(n)) < 2.0**63:
        return write_modest_float(w, as_double(n))
    if cell.kind == BYTES_CELL:
        return write_bytes(w, cell.data, n)
    if cell.kind == DATE_CELL:
        put_byte(w.out, DATE)
        store_days(extend(w.out, DATE_SIZE), n)
    elif cell.kind == DATETIME_CELL:
        put_byte(w.out, NAIVE)
        store_microseconds(extend(w.out, DATETIME_SIZE), n)
    else:
        write_field(w, object_of(cell), depth)
    return 0


cdef inline int write_short_text(Writer* w, const u8* text, size_t size) except -1:
    cdef u8* to = extend(w.out, size + 2)
    to[0] = STR
    shift_bytes(to + 1, text, size, 0, ONES)
    to[size + 1] = 0
    return 0


cdef inline int write_field(Writer* w, object key, int depth) except -1:
    if type(key) is str and PyUnicode_IS_COMPACT_ASCII(key):
        return write_text(w, <u8*>PyUnicode_DATA(key), PyUnicode_GET_LENGTH(key))
    if key is None:
        return put_byte(w.out, NONE)
    if type(key) is tuple:
        return write_tuple(w, key, depth)
    return write_other(w, key, depth)


cdef int write_tuple(Writer* w, object key, int depth) except -1:
    cdef Py_ssize_t i
    if depth >= MAX_DEPTH and PyTuple_GET_SIZE(key):
        raise limits.key_too_deep()
    put_byte(w.out, TUPLE)
    for i in range(PyTuple_GET_SIZE(key)):
        write_field(w, <object>PyTuple_GET_ITEM(key, i), depth + 1)
        if w.out.size > w.limit:
            raise limits.key_too_large()
    return put_byte(w.out, END)


cdef inline int write_text(Writer* w, const u8* text, size_t size) except -1:
    """Words vary in length at random, so those of up to 16 bytes all take one path."""
    if size > MAX_SIZE:
        raise limits.key_too_large()
    cdef u8* to = extend(w.out, size + 2)
    to[0] = STR
    if 0 < size <= 16:
        store64(to + 1 + max(size, <size_t>8) - 8, load64(text + size - 8) + ONES)
        store64(to + 1, load_first_word(text, size) + ONES)
    else:
        shift_bytes(to + 1, text, size, 0, ONES)
    to[size + 1] = 0
    return 0


cdef inline u64 shift_bytes(u8* to, const u8* source, size_t size, u64 flip, u64 step) noexcept:
    """Copy, with each word xor `flip` plus `step`; no byte may carry. Returns all the results or-ed."""
    cdef u64 word, seen = 0
    cdef size_t i = 0
    if size >= 8:
        while i < size:
            i = min(i, size - 8)
            word = (load64(source + i) ^ flip) + step
            store64(to + i, word)
            seen |= word
            i += 8
    elif size >= 4:
        seen = ((load32(source) | <u64>load32(source + size - 4) << 32) ^ flip) + step
        store32(to, seen)
        store32(to + size - 4, seen >> 32)
    elif size:
        to[0] = (source[0] ^ flip) + step
        to[size >> 1] = (source[size >> 1] ^ flip) + step
        to[size - 1] = (source[size - 1] ^ flip) + step
        seen = to[0] | to[size >> 1] | to[size - 1]
    return seen


cdef int write_other(Writer* w, object key, int depth) except -1:
    cdef size_t start = w.out.size
    if type(key) is int or type(key) is bool:
        return write_int(w, key)
    if type(key) is float:
        return write_float(w, key)
    if type(key) is str:
        key = PyUnicode_AsEncodedString(key, "utf-8", "surrogatepass")
        return write_text(w, <u8*>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
    if type(key) is bytes:
        return write_bytes(w, <u8*>PyBytes_AS_STRING(key), PyBytes_GET_SIZE(key))
    if type(key) is Desc:
        if depth >= MAX_DEPTH:
            raise limits.key_too_deep()
        write_field(w, key.value, depth + 1)
        invert(w.out.data + start, w.out.size - start)
    elif PyDate_CheckExact(key):
        put_byte(w.out, DATE)
        store_date(extend(w.out, DATE_SIZE), key)
    elif PyDateTime_CheckExact(key) and (datetime_tzinfo(key) is None or datetime_tzinfo(key) is UTC):
        put_byte(w.out, NAIVE if datetime_tzinfo(key) is None else AWARE)
        store_datetime(extend(w.out, DATETIME_SIZE), key)
    else:
        write_field(w, normalize(key), depth)
    return 0


cdef int write_bytes(Writer* w, const u8* data, size_t size) except -1:
    cdef size_t i
    if size > MAX_SIZE:
        raise limits.key_too_large()
    cdef u8* to = extend(w.out, 2 * size + 2)
    to[0] = BYTES
    for i in range(size):
        if data[i] <= 1:
            to[1], to[2] = 1, data[i] + 1
            to += 2
        else:
            to[1] = data[i]
            to += 1
    to[1] = 0
    w.out.size = to + 2 - w.out.data
    return 0


cdef int write_int(Writer* w, object key) except -1:
    cdef int overflow
    cdef i64 n = PyLong_AsLongLongAndOverflow(key, &overflow)
    add_mark(w, AS_BOOL if type(key) is bool else AS_INT)
    if overflow or <u64>n == <u64>1 << 63:
        return write_rare_number(w, key)
    return write_number(w, n < 0, 2 * <u64>(-n if n < 0 else n), 0)


cdef int write_float(Writer* w, object key) except -1:
    if fabs(PyFloat_AS_DOUBLE(key)) < 2.0**63:
        return write_modest_float(w, PyFloat_AS_DOUBLE(key))
    add_mark(w, AS_FLOAT if key.is_integer() else AS_INT)
    return write_rare_number(w, key)


cdef inline int write_modest_float(Writer* w, double x) except -1:
    cdef double size = fabs(x)
    cdef bint fraction = size != <double><u64>size
    add_mark(w, AS_INT if fraction else AS_NEGATIVE_ZERO if x == 0 and signbit(x) else AS_FLOAT)
    return write_number(w, x < 0, 2 * <u64>size + fraction, size)


cdef inline int write_number(Writer* w, bint negative, u64 doubled, double size) except -1:
    cdef int width = 8 - leading_zeros(doubled) // 8 if doubled else 0
    cdef u64 flip = -<u64>negative
    cdef u8* to = extend(w.out, 1 + width + 8 * (doubled & 1))
    to[0] = ZERO - width if negative else ZERO + width
    store64(to + 1, swap64(doubled << (64 - 8 * width & 63)) ^ flip)
    store64(to + 1 + width, swap64(as_bits(size)) ^ flip)
    return 0


cdef int write_rare_number(Writer* w, object number) except -1:
    cdef bytes data = twin.encode_number(number)
    return put(w.out, <char*>data, len(data))


cdef inline int add_mark(Writer* w, u8 mark) except -1:
    cdef size_t unmarked = w.numbers - w.marks.size
    w.numbers += 1
    if mark != AS_INT:
        memset(extend(w.marks, unmarked), AS_INT, unmarked)
        put_byte(w.marks, mark)
    return 0


cdef inline int next_token(Cursor* c) except -1:
    """Step over one token, and return its tag as it would be without Desc."""
    cdef u8 first = take(c, 1)[0], flip = -(first >> 7), tag = first ^ flip
    cdef const u8* stop
    if tag == STR or tag == BYTES:
        stop = <const u8*>memchr(c.at, flip, c.end - c.at)
        if stop == NULL:
            malformed("A key is cut short.")
        c.at = stop + 1
    elif NONE < tag < NOT_A_NUMBER:
        skip_number(c, abs(<int>tag - ZERO), ~flip if tag < ZERO else flip)
    elif DATE <= tag <= AWARE:
        take(c, DATE_SIZE if tag == DATE else DATETIME_SIZE)
    elif tag > TUPLE:
        malformed("A key has an unknown tag.")
    return tag


cdef inline int skip_number(Cursor* c, int width, u8 flip) except -1:
    if width == LONG:
        take(c, swap32(load32(take(c, 4))) ^ (flip * 0x01010101U))
    elif 0 < width < LONG and (take(c, width)[width - 1] ^ flip) & 1:
        take(c, 8)
    return 0


cdef object read_key(const u8* data, size_t size, const u8* marks, size_t marks_size):
    cdef Cursor c = Cursor(data, data + size), unused_marks = Cursor(marks, marks + marks_size)
    try:
        key = read_field(&c, &unused_marks, 0)
    except (ValueError, OverflowError):
        malformed("A key is malformed.")
    if c.at != c.end:
        malformed("A key has bytes left over.")
    return key


cdef object read_field(Cursor* c, Cursor* marks, int depth):
    cdef const u8* body = c.at + 1
    cdef int mark, tag = next_token(c)
    cdef u64 flip = -<u64>(body[-1] >> 7)
    if tag == STR:
        return read_text(body, c.at - body - 1, flip)
    if tag == NONE:
        return None
    if tag == TUPLE and depth <= MAX_DEPTH:
        return read_tuple(c, marks, depth + 1)
    if NONE < tag <= NOT_A_NUMBER:
        mark = take(marks, 1)[0] if marks.at < marks.end else AS_INT
        return read_number(tag, body, c.at - body, flip, mark)
    return read_other(tag, body, c.at - body, flip)


cdef object read_key_cell(Cursor* c, Cursor* marks, Cell* cell, Bytes* scratch):
    """Read a key's next field. Text goes in `scratch`. For an OBJECT_CELL, the result is the object."""
    cdef const u8* start = c.at
    cdef int tag = next_token(c)
    cdef size_t i, size = c.at - start - 1
    cdef u64 doubled = 0
    if start[0] == STR:
        scratch.size = 0
        cell[0] = Cell(STR_CELL, size - 1, extend(scratch, size - 1))
        shift_bytes(scratch.data, start + 1, size - 1, 0, -ONES)
    elif ZERO <= start[0] < ZERO + LONG and size == <size_t>(tag - ZERO) and marks.at == marks.end:
        for i in range(size):
            doubled = doubled << 8 | start[1 + i]
        cell[0] = Cell(INT_CELL, doubled >> 1, NULL)
    else:
        cell.kind, c.at = OBJECT_CELL, start
        return read_field(c, marks, 1)


cdef inline bint tuple_ends(Cursor* c) noexcept:
    if c.at < c.end and (c.at[0] == END or c.at[0] == END ^ 255):
        c.at += 1
        return True
    return False


cdef tuple read_tuple(Cursor* c, Cursor* marks, int depth):
    if tuple_ends(c):
        return ()
    first = read_field(c, marks, depth)
    if tuple_ends(c):
        return (first,)
    second = read_field(c, marks, depth)
    if tuple_ends(c):
        return first, second
    fields = [first, second, read_field(c, marks, depth)]
    while not tuple_ends(c):
        fields.append(read_field(c, marks, depth))
    return tuple(fields)


cdef inline object read_text(const u8* body, size_t size, u64 flip):
    text = PyUnicode_New(size, 127)
    cdef u8* data = <u8*>PyUnicode_DATA(text)
    if not shift_bytes(data, body, size, flip, -ONES) & 128 * ONES:
        return text
    return PyUnicode_DecodeUTF8(<char*>data, size, "surrogatepass")  # `text` was only a buffer, then.


cdef object read_number(int tag, const u8* body, size_t size, u64 flip, u8 mark):
    cdef size_t i, width = abs(tag - ZERO)
    cdef i64 whole, sign = -1 if tag < ZERO else 1
    cdef u64 doubled = 0
    if width >= LONG:
        return twin.decode_number(tag, upright(body, size, flip), mark)
    if sign < 0:
        flip = ~flip
    if size > width:
        return sign * as_double(swap64(load64(body + width) ^ flip))
    for i in range(width):
        doubled = doubled << 8 | <u8>(body[i] ^ flip)
    whole = sign * <i64>(doubled >> 1)
    if mark == AS_FLOAT:
        return <double>whole
    if mark == AS_BOOL:
        return whole != 0
    if mark == AS_NEGATIVE_ZERO:
        return -0.0
    return whole


cdef object read_other(int tag, const u8* body, size_t size, u64 flip):
    cdef bytes data = upright(body, size - (tag == BYTES), flip)
    if tag == BYTES:
        is_escaped = memchr(<char*>data, 1, len(data)) != NULL
        return data.replace(b"\1\1", b"\0").replace(b"\1\2", b"\1") if is_escaped else data
    if tag == DATE:
        return load_date(data)
    if tag == NAIVE or tag == AWARE:
        return load_datetime(data, UTC if tag == AWARE else None)
    raise ValueError


cdef bytes upright(const u8* body, size_t size, u64 flip):
    return to_bytes(body, size).translate(twin.INVERT) if flip else to_bytes(body, size)


cdef Py_ssize_t prefix_size(const u8* data, size_t size, size_t fields) except -1:
    cdef Cursor c = Cursor(data, data + size)
    cdef Py_ssize_t tag, depth = 0
    cdef size_t seen = 0
    while c.at < c.end:
        tag = next_token(&c)
        depth += (tag == TUPLE) - (tag == END)
        if depth <= 0:
            return 0 if fields else c.at - data
        seen += depth == 1 and c.at > data + 1
        if fields and seen == fields:
            return c.at - data
    return 0


cdef int remove_desc(u8* data, size_t size) except -1:
    cdef Cursor c = Cursor(data, data + size)
    while c.at < c.end:
        data = <u8*>c.at
        next_token(&c)
        if data[0] >> 7:
            invert(data, c.at - data)
    return 0


cdef bint part_in_direction(const u8* a, size_t a_size, const u8* b, size_t b_size) except -1:
    """Whether two keys first differ at a tag that is in Desc in only one of them."""
    cdef size_t i = 0, size = min(a_size, b_size)
    cdef Cursor c = Cursor(a, a + a_size)
    while i + 8 <= size and load64(a + i) == load64(b + i):
        i += 8
    while i < size and a[i] == b[i]:
        i += 1
    if i == size or not (a[i] ^ b[i]) >> 7:
        return False
    while c.at < a + i:
        next_token(&c)
    return c.at == a + i


include "router.pxi"


def encode_key(key):
    """The key's comparable bytes, and its marks."""
    cdef Bytes out = Bytes(NULL, 0, 0), marks = Bytes(NULL, 0, 0)
    try:
        write_key(&out, &marks, key)
        return to_bytes(out.data, out.size), to_bytes(marks.data, marks.size)
    finally:
        release(&out)
        release(&marks)


def decode_key(bytes data not None, bytes marks not None=b""):
    """The plain key, without Desc. With no marks, every whole number is an int."""
    return read_key(data, len(data), marks, len(marks))


def route(key, partitioning):
    """The comparable bytes of the part of the key that picks its reducer."""
    cdef bytes data = encode_key(key)[0]
    if not prefix_size(data, len(data), partitioning.least_fields):
        raise partitioning.too_few_fields(key)
    return data[:prefix_size(data, len(data), partitioning.route_fields)]
