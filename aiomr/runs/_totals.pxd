# Sum, Min, Max and Fields on encoded numbers, in place.
#
# A total is itself an encoded value: a number, or a short tuple or row of them, each nine bytes wide.
# The values that go into it need slack after them.

cimport cython
from libc.string cimport memcpy

from aiomr.runs._bytes cimport (
    Bytes, add_overflows, as_bits, as_double, i64, load32, load64, put, store64, u8, u64,
)
from aiomr.runs._values cimport COLUMNS, FALSE, FLOAT, INT32, INT64, NAMED, SMALL, TRUE, TUPLE, write_int

cdef enum Folding:
    NO_FOLD, SUM, MIN, MAX, FIELDS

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

cdef inline bint is_less(u64 a, u64 b) noexcept:
    """For the bits of two floats. NaN is the greatest."""
    cdef double x = as_double(a), y = as_double(b)
    return x < y or (y != y and x == x)

cdef inline bint fold_number(Number* n, const u8* total, u8 fold, u8 tag) noexcept:
    """Fold one number of a total into `n`, which was encoded under `tag`. False if that takes Python."""
    if fold == SUM:
        return n.size and add_number(n, total)
    if not n.size or n.tag != total[0] or tag <= TRUE:
        return False
    cdef u64 best = load64(total + 1)
    if n.tag == INT64:  # With no branch on the data.
        n.bits = min(<i64>n.bits, <i64>best) if fold == MIN else max(<i64>n.bits, <i64>best)
    elif not (is_less(n.bits, best) if fold == MIN else is_less(best, n.bits)):
        n.bits = best
    return True


cdef inline size_t head_size(const u8* value) noexcept:
    """How many bytes come before the fields of a tuple or a row, of which the last is their count; or 0."""
    return 2 if value[0] == TUPLE else NAMED_HEAD if value[0] == NAMED or value[0] == COLUMNS else 0


@cython.final
cdef class Folder:
    cdef Folding kind
    cdef object fold, classes
    cdef bytes tuple_plan, row_plan  # A Folding for each field. Empty if the fold takes no such value.
    cdef u64 row_id  # Of the names that `row_plan` is for.

    cdef int plan_row(self, const u8* id) except -1

    cdef inline const u8* plan(self, const u8* value) except? NULL:
        """How to fold each field of a tuple or a row, or NULL."""
        cdef size_t fields = value[head_size(value) - 1]
        cdef bint is_planned
        if fields > MAX_FIELDS:
            return NULL
        if value[0] != COLUMNS:
            is_planned = self.kind == SUM or 0 < fields == <size_t>len(self.tuple_plan)
            return <u8*>self.tuple_plan if is_planned else NULL
        if self.row_plan is None or self.row_id != load64(value + 1):
            self.plan_row(value + 1)
        return <u8*>self.row_plan if 0 < fields == <size_t>len(self.row_plan) else NULL

    cdef inline Py_ssize_t start(self, u8* total, const u8* value) except -1:
        """Make a total of one value, and return its size, or 0 if the value is not of that simple a shape."""
        cdef size_t i, head = head_size(value), fields = value[head - 1] if head else 1
        cdef u8 only = self.kind
        cdef const u8* plan = &only
        cdef Number n
        if self.kind == NO_FOLD or (self.kind == FIELDS and not head):
            return 0
        if head and (plan := self.plan(value)) == NULL:
            return 0
        memcpy(total, value, NAMED_HEAD)
        value += head
        for i in range(fields):
            n = number_at(value)
            if not n.size or (plan[i] != SUM and value[0] <= TRUE):
                return 0
            store_number(total + head + WIDE * i, n)
            value += n.size
        return head + WIDE * fields

    cdef inline bint add(self, u8* total, const u8* value) except -1:
        """Fold a value in, or return False and change nothing."""
        cdef Number folded[MAX_FIELDS]
        cdef size_t i, fields, head = head_size(total)
        if not head:
            folded[0] = number_at(value)
            if not fold_number(folded, total, self.kind, value[0]):
                return False
            store_number(total, folded[0])
            return True
        if total[0] == COLUMNS or value[0] == COLUMNS:
            if total[0] != value[0] or load64(total + 1) != load64(value + 1):
                return False
        fields = total[head - 1]
        if not head_size(value) or value[head_size(value) - 1] != fields:
            return False
        cdef const u8* plan = self.plan(total)
        total, value = total + head, value + head_size(value)
        for i in range(fields):
            folded[i] = number_at(value)
            if not fold_number(folded + i, total + WIDE * i, plan[i], value[0]):
                return False
            value += folded[i].size
        for i in range(fields):
            store_number(total + WIDE * i, folded[i])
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
