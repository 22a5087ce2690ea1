# cython: boundscheck=False, wraparound=False
"""What Hadoop's KeyFieldBased classes make of one key. `fields.py` is the definition."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcpy

from aiomr.job import Desc
from aiomr.streaming._find cimport find

cdef struct Extent:
    Py_ssize_t start
    Py_ssize_t end


def hash_spans(bytes key not None, bytes separator not None, list spans not None):
    cdef const signed char* data = <const signed char*>PyBytes_AS_STRING(key)
    cdef uint32_t state = 0
    cdef Py_ssize_t i
    cdef Extent extent
    for span in spans:
        extent = extent_of(key, separator, span)
        for i in range(extent.start, extent.end):
            state = 31 * state + <uint32_t>data[i]
    return state & 0x7FFFFFFFU


def rank_spans(bytes key not None, bytes separator not None, list spans not None):
    cdef const char* data = key
    cdef Extent extent
    cdef bytes rank
    ranks = []
    for span in spans:
        extent = extent_of(key, separator, span)
        if extent.start >= len(key):
            rank = b""
        elif span[4]:
            rank = numeric_rank(data + extent.start, data + max(extent.start, extent.end))
        elif extent.end < extent.start:
            rank = b"\1" + (<object><uint32_t>(extent.end - extent.start)).to_bytes(4, "big")
        else:
            rank = b"\2" + data[extent.start : extent.end]
        ranks.append(Desc(rank) if span[5] else rank)
    ranks.append(key)
    return tuple(ranks)


cdef Extent extent_of(bytes key, bytes separator, span) except *:
    cdef Py_ssize_t first_byte = span[1], last_field = span[2], last_byte = span[3], end = len(key)
    cdef Extent last
    if last_field:
        last = field(key, separator, last_field)
        end = min(end, last.start + last_byte if last_byte else last.end)
    return Extent(field(key, separator, span[0]).start + first_byte - 1, end)


cdef inline Extent field(bytes key, bytes separator, Py_ssize_t number) noexcept:
    """One that the key lacks lies at its end."""
    cdef const char* at = PyBytes_AS_STRING(key)
    cdef const char* stop = at + len(key)
    cdef const char* found = find(at, stop, separator)
    cdef Py_ssize_t _, start = 0
    for _ in range(number - 1):
        if found == NULL:
            return Extent(len(key), len(key))
        start += found - at + len(separator)
        at = found + 1
        found = find(at, stop, separator)
    return Extent(start, len(key) if found == NULL else start + (found - at))


cdef bytes numeric_rank(const char* start, const char* end):
    cdef bint minus = start < end and start[0] == c"-"
    cdef const char* whole = start + minus
    while whole < end and whole[0] == c"0":
        whole += 1
    cdef const char* after = skip_digits(whole, end)
    cdef bint point = after < end and after[0] == c"."
    cdef Py_ssize_t i, digits = after - whole, places = skip_digits(after + 1, end) - after - 1 if point else 0
    while places and after[places] == c"0":
        places -= 1

    cdef char tie = start[0]
    if after < end and not point:
        tie = after[0]
    elif places or (not digits and (minus or point)):
        tie = c"0"

    cdef bytes rank = PyBytes_FromStringAndSize(NULL, 7 + digits + places)
    cdef uint8_t* to = <uint8_t*>PyBytes_AS_STRING(rank)
    to[0] = 2
    for i in range(4):
        to[1 + i] = <uint8_t>(digits >> (24 - 8 * i))
    memcpy(to + 5, whole, digits)
    memcpy(to + 5 + digits, after + point, places)
    to[5 + digits + places] = 0
    to[6 + digits + places] = <uint8_t>tie ^ 0x80
    if minus and (digits or places):
        to[0] = 1
        for i in range(1, len(rank)):
            to[i] ^= 0xFF
    return rank


cdef inline const char* skip_digits(const char* at, const char* end) noexcept:
    while at < end and c"0" <= at[0] <= c"9":
        at += 1
    return at
