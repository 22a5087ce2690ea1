cimport cython

from aiomr.runs._bytes cimport Bytes, u8, u32
from aiomr.runs._records cimport RecordWriter
from aiomr.runs._table cimport HIDDEN, Entry, Item, Ref, Table

# An entry's first value is one of these. Any that could not be folded into it follow in its chunks.
cdef enum Kind:
    PLAIN  # An encoded value.
    TOTAL  # As in _totals.pxd.
    ROW  # A sum of flat dicts: a Row.
    CELL = HIDDEN  # One item of a row. Its key is the row's and then the item's; `last_chunk` is its link.

cdef enum:
    LANES = 4

# Cell i is linked to cell i - LANES, so that several can be on their way from memory at once.
cdef packed struct Row:
    u8 tag  # The first dict's.
    u32 cells
    Ref newest[LANES]


@cython.final
cdef class Drain:
    cdef Table table
    cdef RecordWriter writer
    cdef object combine, classes, combining
    cdef bint is_fold, combines_one, has_headings, has_marks, has_names
    cdef size_t group_by, piece_size, work
    cdef Bytes heading, scratch, marks, cells

    cdef int write(self, object file) except -1
    cdef int write_heading(self, Item* item, Item* end) except -1
    cdef int write_entry(self, Entry* entry) except -1
    cdef bint mixes_names(self, Entry* entry) noexcept
    cdef int write_folded(self, Entry* entry) except -1
    cdef int write_combined(self, Entry* entry) except -1
    cdef int check_key(self, Entry* entry, object other) except -1
    cdef list row_pieces(self, Entry* row)
