# cython: auto_pickle=False
"""Records within blocks, and their merge by a tree of losers. `records.py` is the definition."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.string cimport memcpy, memset

from aiomr.runs._bytes cimport *

from aiomr.runs import blocks
from aiomr.runs.limits import Corrupt

cdef size_t BLOCK_SIZE = blocks.BLOCK_SIZE


@cython.final
cdef class RecordWriter:
    """Takes each distinct key in order, and after each its values. An empty value makes a heading."""

    def __init__(self, file):
        self.file = file

    def __dealloc__(self):
        release(&self.block)
        release(&self.head)

    cdef int set_key(self, const u8* key, size_t size, const u8* marks, size_t marks_size) except -1:
        self.head.size, self.spelled = 0, False
        put_varint(&self.head, 2 * size + (marks_size > 0))
        put(&self.head, key, size)
        if marks_size:
            put_varint(&self.head, marks_size)
            put(&self.head, marks, marks_size)
        return 0

    cdef int add(self, const u8* value, size_t size) except -1:
        if self.spelled:
            put_byte(&self.block, 0)
        else:
            put(&self.block, self.head.data, self.head.size)
            self.spelled = True
        put_varint(&self.block, size)
        self.records += size > 0
        if size >= BLOCK_SIZE:
            self.flush()
            self.file.add_large_value(to_bytes(value, size))
        else:
            put(&self.block, value, size)
            if self.block.size >= BLOCK_SIZE:
                self.flush()
        return 0

    cdef int flush(self) except -1:
        if self.block.size:
            self.file.add_block(to_bytes(self.block.data, self.block.size))
            self.block.size, self.spelled = 0, False
        return 0

    cdef int end_run(self) except -1:
        self.flush()
        self.file.end_run(self.records)
        self.records = 0
        return 0


cdef inline bint before(const Head* a, const Head* b) noexcept:
    """Equal keys go in the order of their runs, and ended runs last."""
    cdef int order
    if (a.high != b.high) | (a.low != b.low):
        return (a.high < b.high) | ((a.high == b.high) & (a.low < b.low))
    if a.key == NULL or b.key == NULL:
        return b.key == NULL
    order = compare(a.key, a.key_size, b.key, b.key_size)
    return order < 0 if order else a < b


cdef inline int parse(Head* head) except -1:
    cdef size_t first = take_varint(&head.rest)
    cdef u8 padded[16]
    cdef const u8* start
    head.repeated = first == 0
    if first:
        head.key_size = first >> 1
        head.key = start = take(&head.rest, head.key_size)
        head.marks_size = take_varint(&head.rest) if first & 1 else 0
        head.marks = take(&head.rest, head.marks_size)
        if head.rest.end - start < 16:
            memset(padded, 0, 16)
            start = <u8*>memcpy(padded, start, head.key_size)
        head.high = swap64(load_word(start, head.key_size, 0))
        head.low = swap64(load_word(start, head.key_size, 1))
    if head.key_size == 0:
        malformed("A record has no key.")
    head.value_size = take_varint(&head.rest)
    head.value = take(&head.rest, head.value_size) if head.value_size < BLOCK_SIZE else NULL
    head.records += head.value_size > 0
    prefetch(head.rest.at + 64)  # The processor follows only a few runs unasked.
    prefetch(head.rest.at + 128)
    return 0


@cython.final
cdef class Merge:
    """`head` is the next record of all the sources; its key is NULL at the end. It lasts until `advance`."""

    def __init__(self, list sources):
        cdef size_t i
        self.sources, self.count = sources, len(sources)
        self.payloads = [None] * len(sources)
        self.heads = self.head = <Head*>PyMem_Calloc(self.count + 1, sizeof(Head))
        self.losers = <u32*>PyMem_Calloc(self.count + 1, sizeof(u32))
        if self.heads == NULL or self.losers == NULL:
            raise MemoryError
        for i in range(self.count):
            self.head = self.heads + i
            try:
                self.read(self.head)
            except Corrupt as error:
                raise self.blame(error) from None
        if self.count:
            self.head = self.heads + self.play(1)

    def __dealloc__(self):
        PyMem_Free(self.heads)
        PyMem_Free(self.losers)

    cdef u32 play(self, size_t node) noexcept:
        """Fill in the losers under a node, and return the winner. The leaves start at `count`."""
        if node >= self.count:
            return node - self.count
        cdef u32 left = self.play(2 * node), right = self.play(2 * node + 1)
        cdef bint left_wins = before(self.heads + left, self.heads + right)
        self.losers[node] = right if left_wins else left
        return left if left_wins else right

    cdef int advance(self) except -1:
        """On Corrupt, here or from `value`, `blame` names the run."""
        cdef u32 swap, winner = self.head - self.heads
        cdef size_t node = (winner + self.count) >> 1
        if self.head.value_size >= BLOCK_SIZE:
            self.value()  # Even if unread, it is a link in the chain of checksums.
            self.large_value = None
        self.read(self.head)
        if self.head.repeated:
            return 0
        while node:
            swap = -<u32>before(self.heads + self.losers[node], self.heads + winner)
            swap &= winner ^ self.losers[node]  # A branch here would be mispredicted half of the time.
            self.losers[node] ^= swap
            winner ^= swap
            node >>= 1
        self.head = self.heads + winner
        return 0

    cdef const u8* value(self) except NULL:
        if self.head.value == NULL:
            self.large_value = self.sources[self.head - self.heads].next()
            if self.large_value is None or <size_t>len(self.large_value) != self.head.value_size:
                malformed("A value is missing.")
            self.head.value = self.large_value
        return self.head.value

    cdef object blame(self, object error):
        return self.sources[self.head - self.heads].blame(error)

    cdef inline int read(self, Head* head) except -1:
        return parse(head) if head.rest.at < head.rest.end else self.next_block(head)

    cdef int next_block(self, Head* head) except -1:
        source = self.sources[head - self.heads]
        cdef bytes payload = b""
        while payload == b"":
            payload = source.next()
        self.payloads[head - self.heads] = payload
        head.key, head.key_size, head.value_size, head.repeated = NULL, 0, 0, False
        if payload is not None:
            head.rest.at = payload
            head.rest.end = head.rest.at + len(payload)
            return parse(head)
        head.high = head.low = ~(<u64>0)
        if head.records != source.run.records:
            raise Corrupt(f"It has {head.records:,} records in place of {source.run.records:,}.")
        return 0


def merge_into(list sources, file):
    """Write one run that holds the records of all these."""
    cdef Merge merge = Merge(sources)
    cdef RecordWriter writer = RecordWriter(file)
    cdef Bytes key = Bytes(NULL, 0, 0)
    cdef Head* head
    cdef bint repeated
    try:
        while merge.head.key != NULL:
            head = merge.head
            repeated = head.repeated or (head.key_size == key.size and starts_with(head.key, key.size, &key))
            if not repeated:
                key.size = 0
                put(&key, head.key, head.key_size)
                writer.set_key(head.key, head.key_size, head.marks, head.marks_size)
            if head.value_size or not repeated:
                writer.add(merge.value(), head.value_size)
            merge.advance()
    except Corrupt as error:
        raise merge.blame(error) from None
    finally:
        release(&key)
    writer.end_run()
