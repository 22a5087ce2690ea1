# Raw memory for the compiled modules: a growing buffer, a checked cursor, and unaligned words.

from cpython.datetime cimport (
    date_new, datetime_day, datetime_hour, datetime_microsecond, datetime_minute, datetime_month,
    datetime_new, datetime_second, datetime_year,
)
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcmp, memcpy

ctypedef uint8_t u8
ctypedef uint32_t u32
ctypedef uint64_t u64
ctypedef int64_t i64

cdef extern from *:
    """
    #include <stdint.h>
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "the compiled data path needs a little-endian machine"
    #endif
    /* Without the empty statement, GCC drops calls to a function that does nothing but prefetch. */
    #define aiomr_prefetch(p) do { __builtin_prefetch(p); __asm__ volatile(""); } while (0)
    static const uint64_t aiomr_ones_then_zeros[8] = {-1ULL, -1ULL, -1ULL, -1ULL};
    """
    const u8* ONES_THEN_ZEROS "((const uint8_t*)aiomr_ones_then_zeros)"
    const u64 ONES "0x0101010101010101ULL"
    u64 swap64 "__builtin_bswap64"(u64) noexcept nogil
    u32 swap32 "__builtin_bswap32"(u32) noexcept nogil
    int leading_zeros "__builtin_clzll"(u64) noexcept nogil
    void prefetch "aiomr_prefetch"(const void*) noexcept nogil
    bint add_overflows "__builtin_add_overflow"(i64, i64, i64*) noexcept nogil

cdef extern from "Python.h":
    bint PyUnicode_IS_COMPACT_ASCII(object)
    void* PyUnicode_DATA(object)
    Py_ssize_t PyUnicode_GET_LENGTH(object)

cdef enum:
    SLACK = 32  # A Bytes may be read or written this far past its end, so that code can work in whole words.
    DATE_SIZE = 4
    DATETIME_SIZE = 11

# Starts as all zeros. Its owner calls `release`.
cdef struct Bytes:
    u8* data
    size_t size
    size_t capacity

cdef struct Cursor:
    const u8* at
    const u8* end


cdef inline int grow(Bytes* b, size_t more) except -1:
    cdef size_t capacity = max(b.size + more + 8 * SLACK, b.capacity + b.capacity // 2)
    cdef u8* data = <u8*>PyMem_Realloc(b.data, capacity)
    if data == NULL:
        raise MemoryError
    b.data, b.capacity = data, capacity
    return 0

cdef inline u8* extend(Bytes* b, size_t more) except NULL:
    """Add `more` bytes, for the caller to fill."""
    if b.size + more + SLACK > b.capacity:
        grow(b, more)
    b.size += more
    return b.data + b.size - more

cdef inline int put(Bytes* b, const void* data, size_t size) except -1:
    cdef u8* to = extend(b, size)
    if size:
        memcpy(to, data, size)
    return 0

cdef inline int put_byte(Bytes* b, u8 byte) except -1:
    extend(b, 1)[0] = byte
    return 0

cdef inline u8* store_varint(u8* to, size_t n) noexcept:
    while n >= 128:
        to[0] = n & 127 | 128
        to += 1
        n >>= 7
    to[0] = n
    return to + 1

cdef inline int put_varint(Bytes* b, size_t n) except -1:
    cdef u8* end = store_varint(extend(b, 1), n)
    b.size = end - b.data
    return 0

cdef inline bytes to_bytes(const u8* data, size_t size):
    return (<const char*>data)[:size]

cdef inline void release(Bytes* b) noexcept:
    PyMem_Free(b.data)
    b.data, b.size, b.capacity = NULL, 0, 0


cdef inline int malformed(str what) except -1:
    from aiomr.runs.limits import Corrupt
    raise Corrupt(what)

cdef inline const u8* take(Cursor* c, size_t size) except NULL:
    if size > <size_t>(c.end - c.at):
        malformed("The data is cut short.")
    c.at += size
    return c.at - size

cdef inline i64 take_varint(Cursor* c) except -1:
    cdef i64 byte = take(c, 1)[0], n = byte & 127
    cdef int shift = 7
    while byte >= 128:
        if shift == 35:
            malformed("A length is too long.")
        byte = take(c, 1)[0]
        n |= (byte & 127) << shift
        shift += 7
    return n


cdef inline u64 load64(const u8* p) noexcept:
    cdef u64 word
    memcpy(&word, p, 8)
    return word

cdef inline u32 load32(const u8* p) noexcept:
    cdef u32 word
    memcpy(&word, p, 4)
    return word

cdef inline void store64(u8* p, u64 word) noexcept:
    memcpy(p, &word, 8)

cdef inline void store32(u8* p, u32 word) noexcept:
    memcpy(p, &word, 4)

cdef inline u64 load_word(const u8* p, size_t size, int word) noexcept:
    """Word 0 to 3 of `size` bytes that are padded with zeros. It reads all eight, without a branch."""
    return load64(p + 8 * word) & load64(ONES_THEN_ZEROS + 32 - min(size, <size_t>32) + 8 * word)

cdef inline u64 load_first_word(const u8* text, size_t size) noexcept:
    """Up to eight bytes, padded with zeros, without a branch on `size`, which is at least 1.

    It reads before `text` rather than past its end, so `text` must be the data of a str or a bytes.
    """
    size = min(size, <size_t>8)
    return load64(text + size - 8) >> 64 - 8 * size

cdef inline double as_double(u64 bits) noexcept:
    cdef double x
    memcpy(&x, &bits, 8)
    return x

cdef inline u64 as_bits(double x) noexcept:
    return load64(<u8*>&x)

cdef inline void invert(u8* p, size_t size) noexcept:
    cdef size_t i
    for i in range(size):
        p[i] = ~p[i]

cdef inline int compare(const u8* a, size_t a_size, const u8* b, size_t b_size) noexcept:
    cdef int order = memcmp(a, b, min(a_size, b_size))
    return order if order else (a_size > b_size) - (a_size < b_size)

cdef inline bint starts_with(const u8* data, size_t size, const Bytes* prefix) noexcept:
    return size >= prefix.size and memcmp(data, prefix.data, prefix.size) == 0

cdef inline u64 mix(u64 state) noexcept:
    state *= 0x9E3779B97F4A7C15ULL
    return state ^ state >> 32

cdef inline u32 hash_bytes(const u8* p, Py_ssize_t size) noexcept:
    """Needs slack after the bytes. Partitions depend on it, so it must match the twin's."""
    cdef u64 state = 0x243F6A8885A308D3ULL + size
    while size > 0:
        state = mix(mix(mix(state ^ load_word(p, size, 0)) ^ load_word(p, size, 1)) ^ load_word(p, size, 2))
        p += 24
        size -= 24
    return mix(state) >> 32


# Keys and values lay out dates alike. A module that uses these calls import_datetime().

cdef inline void store_date(u8* p, object day) noexcept:
    store32(p, swap32(datetime_year(day) << 16 | datetime_month(day) << 8 | datetime_day(day)))

cdef inline void store_datetime(u8* p, object time) noexcept:
    store_date(p, time)
    p[4], p[5], p[6] = datetime_hour(time), datetime_minute(time), datetime_second(time)
    store32(p + 7, swap32(datetime_microsecond(time)))

cdef inline object load_date(const u8* p):
    return date_new(p[0] << 8 | p[1], p[2], p[3])

cdef inline object load_datetime(const u8* p, object zone):
    return datetime_new(p[0] << 8 | p[1], p[2], p[3], p[4], p[5], p[6], swap32(load32(p + 7)), zone)
