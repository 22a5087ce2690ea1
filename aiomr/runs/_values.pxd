from aiomr.runs._bytes cimport Bytes, extend, i64, put_byte, store64, u8

cdef enum Tag:
    NONE, FALSE, TRUE, INT32, INT64, LONG, FLOAT, STR, BYTES, DATE, DATETIME
    TUPLE, LIST, SET, FROZENSET, DICT, COUNTER, TALLY, NAMED, INSTANCE, PICKLE
    SMALL = 128

# `classes` is a ClassTable or None, as for encode_value and decode_value.
# After an error, `out` may end in part of the value.
cdef int write_value(Bytes* out, object value, object classes) except -1
cdef object read_value(const u8* data, size_t size, object classes)


cdef inline int write_int(Bytes* out, i64 n) except -1:
    cdef u8* to
    if 0 <= n < 128:
        return put_byte(out, SMALL + n)
    cdef bint narrow = n == <int>n
    to = extend(out, 5 if narrow else 9)
    to[0] = INT32 if narrow else INT64
    store64(to + 1, n)
    return 0
