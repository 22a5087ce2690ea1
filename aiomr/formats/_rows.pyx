# cython: boundscheck=False, wraparound=False, cdivision=True, auto_pickle=False
"""Write pairs as rows of UTF-8 text. `rows.py` is the definition, and `fields.py` handles the rare types."""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.dict cimport PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from cpython.object cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_GET_LENGTH
from libc.string cimport memchr

from aiomr.runs._bytes cimport ONES, ONES_THEN_ZEROS, load_first_word, load_word, store64, u8

from aiomr.formats import values
from aiomr.formats.fields import encode, line, tsv_field
from aiomr.formats.values import json_codec, normalize, to_json, too_deep

include "floats.pxi"

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object text)

cdef enum:
    FLUSH_AT = 256 * 1024
    TAB = 9
    LF = 10
    BACKSLASH = 92

cdef int MAX_NESTING = values.MAX_NESTING

# What follows the backslash that stands for each byte, or zero.
cdef char ESCAPES[256]
for byte, letter in zip(b"\t\n\r\\", b"tnr\\"):
    ESCAPES[byte] = letter


def write_tsv(file, pairs, errors):
    cdef Rows rows = Rows(file, errors)
    cdef Py_ssize_t row_start
    for key, value in pairs:
        row_start = rows.size
        rows.add_field(key, 0)
        rows.add_field(value, 0)
        if rows.size > row_start:
            rows.size -= 1  # the last field's tab
        rows.end_row()
    rows.flush()


def write_lines(file, pairs, errors):
    cdef Rows rows = Rows(file, errors)
    for _, value in pairs:
        if type(value) is str and PyUnicode_IS_COMPACT_ASCII(value):
            rows.add(<char*>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
        else:
            text = value if type(value) is bytes else line(value, errors)
            rows.add(text, len(text))
        rows.end_row()
    rows.flush()


def write_json(file, pairs, bint keys):
    cdef Rows rows = Rows(file, "strict")
    encode = json_codec()[0]
    for key, value in pairs:
        if keys:
            rows.add(b'{"key":', 7)
            rows.add_json(key, encode)
            rows.add(b',"value":', 9)
        rows.add_json(value, encode)
        rows.add(b"}", keys)
        rows.end_row()
    rows.flush()


def write_csv(file, pairs, dialect, layout, errors):
    cdef CSVRows rows = CSVRows(Rows(file, errors), dialect)
    cdef Py_ssize_t position, key_fields = layout.key_fields
    cdef PyObject* field
    cdef tuple names = layout.entries
    row_of = layout.row_of
    for key, value in pairs:
        if (is_scalar(key) if key_fields == 1 else key is None and not key_fields) and has_only(value, names):
            if key_fields:
                rows.add_cell(key)
            position = 0
            while PyDict_Next(value, &position, NULL, &field):
                rows.add_cell(<object>field)
        else:
            for cell in row_of(key, value):
                rows.add_cell(cell)
        rows.end_row()
    rows.rows.flush()


cdef inline bint is_scalar(object value) noexcept:
    return type(value) is str or type(value) is int or type(value) is float or type(value) is bool


cdef inline bint has_only(object value, tuple names) except -1:
    """Whether it is a dict of scalars or None, under just these names in this order."""
    cdef Py_ssize_t position = 0
    cdef PyObject* name
    cdef PyObject* field
    if names is None or type(value) is not dict or len(<dict>value) != len(names):
        return False
    for wanted in names:
        if not PyDict_Next(value, &position, &name, &field) or type(<object>name) is not str:
            return False
        if not (is_scalar(<object>field) or <object>field is None):
            return False
        if <object>name is not wanted and <object>name != wanted:
            return False
    return True


@cython.final
cdef class CSVRows:
    cdef Rows rows
    cdef object cell
    cdef char delimiter
    cdef Py_ssize_t cells, text_size  # of the row so far
    cdef bint needs_quotes[128]
    cdef bint is_alphanumeric[128]

    def __init__(self, Rows rows, dialect):
        self.rows, self.cell, self.delimiter = rows, dialect.cell, ord(dialect.delimiter)
        for code in range(128):
            self.needs_quotes[code] = chr(code) in dialect.special
            self.is_alphanumeric[code] = chr(code).isalnum()

    cdef inline bint is_bare(self, const u8* text, Py_ssize_t count) noexcept:
        cdef bint needs_quotes = False
        cdef Py_ssize_t i
        for i in range(count):
            needs_quotes |= self.needs_quotes[text[i]]
        return count and self.is_alphanumeric[text[0]] and not needs_quotes

    cdef int add_cell(self, object value) except -1:
        cdef Rows rows = self.rows
        cdef Py_ssize_t start = rows.size
        cdef int overflow = 0
        if type(value) is int:
            PyLong_AsLongLongAndOverflow(value, &overflow)
        if (type(value) is int and not overflow) or type(value) is float:
            rows.add_field(value, 0)
            rows.size -= 1
        elif (
            type(value) is str
            and PyUnicode_IS_COMPACT_ASCII(value)
            and self.is_bare(<u8*>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
        ):
            rows.add(<char*>PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value))
        else:
            text = encode(self.cell(value), rows.errors)
            rows.add(text, len(text))
        self.cells += 1
        self.text_size += rows.size - start
        return rows.add(&self.delimiter, 1)

    cdef int end_row(self) except -1:
        cdef Rows rows = self.rows
        if self.text_size:
            rows.size -= 1
        else:
            rows.size -= self.cells
            rows.add(b'""', 2)
            for _ in range(self.cells - 1):
                rows.add(&self.delimiter, 1)
        self.cells = self.text_size = 0
        rows.add(b"\r", 1)
        return rows.end_row()


cdef inline bint has_null(const char* text, Py_ssize_t count) noexcept:
    cdef const char* stop = text + count - 3
    while text < stop and (text := <const char*>memchr(text, ord("n"), stop - text)) != NULL:
        if text[1] == ord("u") and text[2] == ord("l") and text[3] == ord("l"):
            return True
        text += 1
    return False


cdef inline bint may_need_escape(uint64_t word) noexcept:
    """Whether any of eight bytes is a backslash or below 14."""
    cdef uint64_t other = word ^ (ONES * BACKSLASH)
    return ((((word - ONES * 14) & ~word) | ((other - ONES) & ~other)) & (ONES * 128)) != 0


cdef inline bint copy_unless_escaped(u8* out, const u8* text, size_t count) noexcept:
    """Copy 1 to 16 bytes as two words that overlap, which spares a mispredicted branch on the length."""
    cdef size_t second = max(count, <size_t>8) - 8
    cdef uint64_t padding = ~load_word(ONES_THEN_ZEROS, count, 0)
    cdef uint64_t first = load_first_word(text, count) | padding
    cdef uint64_t last = load_first_word(text + second, count) | padding
    store64(out, first)
    store64(out + second, last)
    return not (may_need_escape(first) | may_need_escape(last))


@cython.final
cdef class Rows:
    cdef object write, errors
    cdef char* data
    cdef Py_ssize_t size, capacity, flush_at

    def __init__(self, file, errors):
        self.write = file.write
        self.errors = errors
        self.flush_at = getattr(file, "flush_at", FLUSH_AT)

    def __dealloc__(self):
        PyMem_Free(self.data)

    cdef inline char* room(self, Py_ssize_t count) except NULL:
        """Where to put up to `count` more bytes and a separator."""
        cdef Py_ssize_t capacity
        cdef void* data
        if self.size + count >= self.capacity:
            capacity = self.size + count + max(self.size, FLUSH_AT)
            data = PyMem_Realloc(self.data, capacity)
            if data == NULL:
                raise MemoryError
            self.data, self.capacity = <char*>data, capacity
        return self.data + self.size

    cdef inline int add(self, const char* text, Py_ssize_t count) except -1:
        memcpy(self.room(count), text, count)
        self.size += count
        return 0

    cdef inline int end_field(self, char* stop) noexcept:
        stop[0] = TAB
        self.size = stop + 1 - self.data
        return 0

    cdef inline int end_row(self) except -1:
        self.room(0)[0] = LF
        self.size += 1
        return self.flush() if self.size >= self.flush_at else 0

    cdef int flush(self) except -1:
        if self.size:
            self.write(PyBytes_FromStringAndSize(self.data, self.size))
            self.size = 0
        return 0

    cdef int add_field(self, field, int depth) except -1:
        """Add each field of a key or a value, with a tab after it."""
        cdef long long number
        cdef int overflow = 0
        if type(field) is str:
            if PyUnicode_IS_COMPACT_ASCII(field):
                return self.add_escaped(<char*>PyUnicode_DATA(field), PyUnicode_GET_LENGTH(field))
            try:
                field = (<str>field).encode("utf-8")
            except UnicodeEncodeError:
                field = encode(field, self.errors)
        if type(field) is bytes:
            return self.add_escaped(PyBytes_AS_STRING(field), PyBytes_GET_SIZE(field))
        if type(field) is tuple:
            if depth >= MAX_NESTING:
                raise too_deep()
            for item in <tuple>field:
                self.add_field(item, depth + 1)
            return 0
        if type(field) is float:
            return self.end_field(put_float(self.room(LONGEST_FLOAT), PyFloat_AS_DOUBLE(field)))
        if type(field) is int:
            number = PyLong_AsLongLongAndOverflow(field, &overflow)
            if not overflow:
                return self.add_int(number)
        if field is None:
            return self.end_field(put(self.room(2), b"\\N", 2)) if depth else 0
        stand_in = normalize(field)
        if type(stand_in) is not type(field):
            return self.add_field(stand_in, depth)
        text = tsv_field(stand_in, self.errors)
        return self.end_field(put(self.room(len(text)), text, len(text)))

    cdef inline int add_json(self, object value, object encode) except -1:
        """`to_json` decides what is to be done about an error, or a null that may stand for NaN."""
        cdef bytes text
        try:
            text = encode(value)
        except (TypeError, ValueError, RecursionError):
            text = None
        if text is None or has_null(text, len(text)):
            text = to_json(value)
        return self.add(text, len(text))

    cdef inline int add_int(self, long long number) except -1:
        cdef char text[24]
        cdef char* first = digits_before(text + 24, <uint64_t>number if number >= 0 else 0 - <uint64_t>number)
        if number < 0:
            first -= 1
            first[0] = ord("-")
        return self.end_field(put(self.room(24), first, text + 24 - first))

    cdef inline int add_escaped(self, const char* text, Py_ssize_t count) except -1:
        """`text` is the data of a str or a bytes."""
        cdef char* out = self.room(2 * count + 8)
        cdef const char* stop = text + count
        cdef uint64_t word = 0
        cdef char escape
        if 0 < count <= 16 and copy_unless_escaped(<u8*>out, <const u8*>text, count):
            return self.end_field(out + count)
        while text < stop:
            if stop - text >= 8:
                memcpy(&word, text, 8)
                if not may_need_escape(word):
                    memcpy(out, &word, 8)
                    out += 8
                    text += 8
                    continue
            escape = ESCAPES[<unsigned char>text[0]]
            if escape:
                out[0] = BACKSLASH
                out += 1
            out[0] = escape or text[0]
            out += 1
            text += 1
        return self.end_field(out)
