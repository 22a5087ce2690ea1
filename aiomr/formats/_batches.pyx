"""The payload of a Records block. `batches.py` is the definition."""

from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.string cimport memcpy

from aiomr.runs._bytes cimport Bytes, Cursor, extend, load32, release, store32, take, u8
from aiomr.runs._values cimport read_value, write_value

from aiomr.runs import BLOCK_SIZE, ROWS


def pack(pairs, classes):
    cdef Bytes sizes = Bytes(NULL, 0, 0), records = Bytes(NULL, 0, 0)
    cdef size_t before, block_size = BLOCK_SIZE
    marker, rows = ROWS, None
    try:
        extend(&sizes, 4)
        for key, value in pairs:
            if key is marker:
                rows = value
                break
            before = records.size
            write_value(&records, (key, value), classes)
            store32(extend(&sizes, 4), records.size - before)
            if records.size >= block_size:
                break
        if records.size == 0:
            return b"", rows
        store32(sizes.data, sizes.size // 4 - 1)
        payload = PyBytes_FromStringAndSize(NULL, sizes.size + records.size)
        memcpy(PyBytes_AS_STRING(payload), sizes.data, sizes.size)
        memcpy(PyBytes_AS_STRING(payload) + sizes.size, records.data, records.size)
        return payload, rows
    finally:
        release(&sizes)
        release(&records)


def unpack(bytes payload not None, classes):
    cdef const u8* data = <const u8*>PyBytes_AS_STRING(payload)
    cdef Cursor cursor = Cursor(data, data + len(payload))
    cdef size_t at, size, count = load32(take(&cursor, 4))
    cdef const u8* sizes = take(&cursor, 4 * count)
    cdef list pairs = []
    for at in range(count):
        size = load32(sizes + 4 * at)
        pairs.append(read_value(take(&cursor, size), size, classes))
    return pairs
