# Sum, Min and Max on encoded numbers, in place.
#
# A total is itself an encoded value: a number, or for Sum a short tuple of them, each nine bytes wide.
# The values that go into it need slack after them.

from libc.string cimport memcpy

from aiomr.runs._bytes cimport (
    Bytes, add_overflows, as_bits, as_double, i64, load32, load64, put, store64, u8, u64,
)
from aiomr.runs._values cimport FALSE, FLOAT, INT32, INT64, NAMED, SMALL, TRUE, TUPLE, write_int

cdef enum Folding:
    NO_FOLD, SUM, MIN, MAX

cdef enum:
    WIDE = 9
    MAX_FIELDS = 16
    NAMED_HEAD = 10
    MAX_TOTAL = NAMED_HEAD + WIDE * MAX_FIELDS

cdef struct Number:
    size_t size  # As it was encoded; 0 if that was no number.
    u8 tag  # INT64 or FLOAT.
    u64 bits


cdef inline Number number_at(const u8* p) noexcept:
    if p[0] >= SMALL:
        return Number(1, INT64, p[0] - SMALL)
    if p[0] == INT32:
        return Number(5, INT64, <i64><int>load32(p + 1))
    if p[0] == INT64 or p[0] == FLOAT:
        return Number(WIDE, p[0], load64(p + 1))
    return Number(p[0] == TRUE or p[0] == FALSE, INT64, p[0] == TRUE)

cdef inline double to_double(u8 tag, u64 bits) noexcept:
    return as_double(bits) if tag == FLOAT else <double><i64>bits

cdef inline void store_number(u8* total, Number n) noexcept:
    total[0] = n.tag
    store64(total + 1, n.bits)

cdef inline bint add_number(Number* n, const u8* total) noexcept:
    """Add one number of a total to `n`, as Python would. False if that needs a larger int."""
    if n.tag == INT64 and total[0] == INT64:
        return not add_overflows(<i64>load64(total + 1), <i64>n.bits, <i64*>&n.bits)
    n.bits = as_bits(to_double(total[0], load64(total + 1)) + to_double(n.tag, n.bits))
    n.tag = FLOAT
    return True

cdef inline bint is_less(u8 tag, u64 a, u64 b) noexcept:
    cdef double x = as_double(a), y = as_double(b)
    return <i64>a < <i64>b if tag == INT64 else x < y or (y != y and x == x)


cdef inline size_t head_size(const u8* value) noexcept:
    """How many bytes come before a tuple's fields, of which the last is their count. 0 if it is no tuple."""
    return 2 if value[0] == TUPLE else NAMED_HEAD if value[0] == NAMED else 0

cdef inline size_t start_total(u8* total, Folding fold, const u8* value) noexcept:
    """Make a total of one value, and return its size, or 0 if the value is not of that simple a shape."""
    cdef size_t i, head = head_size(value), fields = value[head - 1] if head else 1
    cdef Number n
    if fold == NO_FOLD or fields > MAX_FIELDS or (fold != SUM and (head or value[0] <= TRUE)):
        return 0
    memcpy(total, value, NAMED_HEAD)
    value += head
    for i in range(fields):
        n = number_at(value)
        if not n.size:
            return 0
        store_number(total + head + WIDE * i, n)
        value += n.size
    return head + WIDE * fields

cdef inline bint fold_into(u8* total, Folding fold, const u8* value) noexcept:
    """Fold a value in, or return False and change nothing."""
    if head_size(total):
        return head_size(value) and add_fields(total + head_size(total), value + head_size(value))
    cdef Number n = number_at(value)
    cdef u64 best = load64(total + 1)
    if fold == SUM:
        if not n.size or not add_number(&n, total):
            return False
    elif not n.size or n.tag != total[0] or value[0] <= TRUE:
        return False
    elif not (is_less(n.tag, n.bits, best) if fold == MIN else is_less(n.tag, best, n.bits)):
        return True
    store_number(total, n)
    return True

cdef inline bint add_fields(u8* total, const u8* value) noexcept:
    cdef Number sums[MAX_FIELDS]
    cdef size_t i, fields = total[-1]
    if value[-1] != fields:
        return False
    for i in range(fields):
        sums[i] = number_at(value)
        if not sums[i].size or not add_number(sums + i, total + WIDE * i):
            return False
        value += sums[i].size
    for i in range(fields):
        store_number(total + WIDE * i, sums[i])
    return True

cdef inline int write_total(Bytes* out, const u8* total, size_t size) except -1:
    """Append the usual, narrow encoding of a total."""
    cdef size_t at = head_size(total)
    put(out, total, at)
    while at < size:
        if total[at] == INT64:
            write_int(out, <i64>load64(total + at + 1))
        else:
            put(out, total + at, WIDE)
        at += WIDE
    return 0
