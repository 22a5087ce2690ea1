from aiomr.runs._bytes cimport Bytes, Cursor, u8, u32
from aiomr.runs._cells cimport Cell

cdef enum:
    END = 0  # The tag that ends a tuple.

# Append the key to `out`, and put its marks in `marks`.
cdef int write_key(Bytes* out, Bytes* marks, object key) except -1
cdef object read_key(const u8* data, size_t size, const u8* marks, size_t marks_size)
# The same for the key `(first, second)`.
cdef int write_key_fields(Bytes* out, Bytes* marks, object first, object second) except -1
# The same for a key that is one cell, or a tuple of them.
cdef int write_key_cells(Bytes* out, Bytes* marks, const Cell* cells, size_t count, bint is_tuple) except -1
cdef object read_key_cell(Cursor* c, Cursor* marks, Cell* cell, Bytes* scratch)
cdef Py_ssize_t prefix_size(const u8* data, size_t size, size_t fields) except -1
cdef int remove_desc(u8* data, size_t size) except -1
cdef bint part_in_direction(const u8* a, size_t a_size, const u8* b, size_t b_size) except -1

cdef class Router:
    cdef object partitioning
    cdef size_t route_fields, least_fields, reducers
    cdef bint custom, sort_values
    cdef list cuts
    cdef Bytes cut_words  # The `leading_word` of each cut.
    cdef Bytes scratch

    cdef int check(self, object key, const u8* data, size_t size) except -1
    cdef long partition(self, const u8* data, size_t size) except -1
    cdef size_t find_range(self, const u8* route, size_t size) noexcept
