cimport cython

from aiomr.runs._bytes cimport Bytes, Cursor, u8, u32, u64

@cython.final
cdef class RecordWriter:
    cdef object file
    cdef Bytes block
    cdef Bytes head  # The current key and marks, as a record spells them.
    cdef bint spelled  # Whether this block has them yet.
    cdef size_t records

    cdef int set_key(self, const u8* key, size_t size, const u8* marks, size_t marks_size) except -1
    cdef int add(self, const u8* value, size_t size) except -1
    cdef int flush(self) except -1
    cdef int end_run(self) except -1

# The record at the front of one run.
cdef struct Head:
    u64 high, low  # The key's first 16 bytes.
    const u8* key  # NULL once the run has ended.
    const u8* marks
    const u8* value  # NULL while it waits in a block of its own.
    size_t key_size, marks_size, value_size
    bint repeated  # The key is known to be that of the record before.
    Cursor rest
    size_t records

@cython.final
cdef class Merge:
    cdef Head* head  # The least record of all.
    cdef Head* heads
    cdef u32* losers
    cdef size_t count
    cdef list sources, payloads
    cdef bytes large_value

    cdef int advance(self) except -1
    cdef const u8* value(self) except NULL
    cdef object blame(self, object error)
    cdef int read(self, Head* head) except -1
    cdef int next_block(self, Head* head) except -1
    cdef u32 play(self, size_t node) noexcept
