# cython: boundscheck=False, wraparound=False
"""Between lines and pairs. `protocol.py` is the definition."""

from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint32_t
from libc.string cimport memchr, memcpy

from aiomr.streaming._find cimport find

cdef enum:
    LF = 10

cdef struct Line:
    const char* key_end
    const char* value
    const char* end  # at its LF; NULL when there is no line left


cdef inline Line cut(const char* at, const char* stop, bytes separator, Py_ssize_t fields) noexcept:
    cdef const char* end = <const char*>memchr(at, LF, stop - at)
    cdef Line line = Line(at, at, end)
    cdef Py_ssize_t _
    if end != NULL:
        for _ in range(fields):
            line.key_end = find(line.value, end, separator)
            if line.key_end == NULL:
                return Line(end, end, end)
            line.value = line.key_end + len(separator)
    return line


cdef inline char* put(char* to, const char* source, Py_ssize_t size) noexcept:
    memcpy(to, source, size)
    return to + size


def split_lines(bytes block not None, bytes separator not None, Py_ssize_t fields):
    cdef const char* at = block
    cdef const char* stop = at + len(block)
    cdef Line line = cut(at, stop, separator, fields)
    pairs = []
    while line.end != NULL:
        pairs.append((at[: line.key_end - at], line.value[: line.end - line.value]))
        at = line.end + 1
        line = cut(at, stop, separator, fields)
    return pairs


def rejoin_lines(bytes block not None, bytes separator not None, Py_ssize_t fields, bytes joiner not None):
    cdef const char* at = block
    cdef const char* stop = at + len(block)
    cdef bytes room = PyBytes_FromStringAndSize(NULL, len(block) + block.count(b"\n") * len(joiner))
    cdef char* to = PyBytes_AS_STRING(room)
    cdef Line line = cut(at, stop, separator, fields)
    while line.end != NULL:
        to = put(to, at, line.key_end - at)
        to = put(to, joiner, len(joiner))
        to = put(to, line.value, line.end + 1 - line.value)
        at = line.end + 1
        line = cut(at, stop, separator, fields)
    return room[: to - PyBytes_AS_STRING(room)]


def add_lines(bytearray block not None, bytes key not None, bytes joiner not None, values, Py_ssize_t limit):
    cdef Py_ssize_t size
    cdef bytes value
    cdef char* to
    for value in values:
        size = len(block)
        PyByteArray_Resize(block, size + len(key) + len(joiner) + len(value) + 1)
        to = put(PyByteArray_AS_STRING(block) + size, key, len(key))
        to = put(to, joiner, len(joiner))
        put(to, value, len(value))[0] = LF
        if len(block) >= limit:
            return True
    return False


def java_hash(bytes data not None, uint32_t state):
    cdef const signed char* at = <const signed char*>PyBytes_AS_STRING(data)
    cdef Py_ssize_t i
    for i in range(len(data)):
        state = 31 * state + <uint32_t>at[i]
    return state & 0x7FFFFFFFU
