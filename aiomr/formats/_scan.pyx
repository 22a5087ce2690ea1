# cython: boundscheck=False, wraparound=False, auto_pickle=False
"""Read the lines of a split. `scan.py` is the definition."""

cimport cython
from cpython.bytearray cimport PyByteArray_AS_STRING, PyByteArray_Resize
from cpython.ref cimport PyObject
from cpython.unicode cimport PyUnicode_DATA, PyUnicode_Decode, PyUnicode_DecodeUTF8, PyUnicode_New
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy, memmove

from aiomr.runs._bytes cimport Bytes, extend, put, release, store64, to_bytes, u8
from aiomr.runs._reuse cimport refilled

from aiomr.formats import base
from aiomr.formats.encoding import line_too_long, undecodable

cdef enum:
    LF = 10
    CR = 13
    TAB = 9
    FIRST_READ = 4096
    LARGEST_READ = 256 * 1024

cdef struct Line:
    int64_t offset  # in the file
    Py_ssize_t first, stop  # in the buffer

cdef Py_ssize_t MAX_RECORD = base.MAX_RECORD
cdef const char* BOM = b"\xef\xbb\xbf"


def read_lines(file, start, end, encoding, errors, keep_ends=False):
    return Scanner(file, start, end, encoding, errors, keep_ends, False)


def read_fields(file, start, end, encoding, errors):
    return Scanner(file, start, end, encoding, errors, False, True)


@cython.final
cdef class Scanner:
    cdef object file, encoding
    cdef bytes codec, errors
    cdef bint utf8, keep_ends, as_fields
    cdef int64_t start, end
    cdef tuple last_record

    cdef bytearray buffer
    cdef char* data
    cdef int64_t origin  # the file offset of data[0]
    cdef Py_ssize_t at, filled, read_size
    cdef bint exhausted, running
    # The first of each kind of byte at or after `at`, or `filled`. Stale once `at` has passed it.
    cdef Py_ssize_t next_lf, next_cr, next_high

    def __init__(self, file, start, end, encoding, errors, keep_ends, as_fields):
        self.file = file
        self.start = start
        self.end = end
        self.encoding = encoding
        self.codec = encoding.encode()
        self.errors = errors.encode()
        self.utf8 = encoding == "utf-8"
        self.keep_ends = keep_ends
        self.as_fields = as_fields
        self.last_record = tuple([None, None])
        self.buffer = bytearray()
        self.data = PyByteArray_AS_STRING(self.buffer)
        self.read_size = FIRST_READ
        self.origin = file.seek(max(start - 1, 0))

    def __iter__(self):
        return self

    def __next__(self):
        """Like a generator, it refuses a second caller, who would move the buffer under the first."""
        if self.running:
            raise ValueError("generator already executing")
        self.running = True
        try:
            record = self.next_record()
        finally:
            self.running = False
        if record is None:
            raise StopIteration
        return record

    def gather(self, size_t rows, size_t size):
        """In place of up to `rows` records: the buffers of their offsets, and of a column of their lines."""
        cdef Bytes offsets = Bytes(NULL, 0, 0), ends = Bytes(NULL, 0, 0), text = Bytes(NULL, 0, 0)
        cdef Line line
        cdef bytes encoded
        try:
            store64(extend(&ends, 8), 0)
            while offsets.size < 8 * rows and text.size <= size and self.next_line(&line):
                if self.utf8 and self.is_ascii(line.first, line.stop):
                    put(&text, <u8*>self.data + line.first, line.stop - line.first)
                else:
                    encoded = self.decode(line.first, line.stop).encode()
                    put(&text, <u8*>encoded, len(encoded))
                store64(extend(&offsets, 8), line.offset)
                store64(extend(&ends, 8), text.size)
            positions = to_bytes(offsets.data, offsets.size)
            return positions, to_bytes(ends.data, ends.size), to_bytes(text.data, text.size)
        finally:
            release(&offsets)
            release(&ends)
            release(&text)

    cdef inline object next_record(self):
        cdef Line line
        cdef Py_ssize_t stop
        while self.next_line(&line):
            if not self.as_fields:
                stop = self.at if self.keep_ends else line.stop
                return self.record(line.offset, self.decode(line.first, stop))
            pair = self.fields(line.first, line.stop)
            if pair is not None:
                return pair

    cdef inline bint next_line(self, Line* line) except -1:
        while True:
            line.stop = self.find_line()
            if line.stop < 0:
                return False
            line.first = self.at
            line.offset = self.origin + line.first
            self.at = line.stop + self.ending_size(line.stop)
            if line.offset < self.start:
                continue
            if line.offset == 0 and self.utf8 and line.stop >= 3 and memcmp(self.data, BOM, 3) == 0:
                line.first = 3
                if self.at == 3:
                    continue
            return True

    cdef inline tuple record(self, object key, object value):
        return refilled(<PyObject*>self.last_record, key, value)

    cdef inline Py_ssize_t find_line(self) except -2:
        """Where the line at `at` stops, with its whole ending in the buffer. -1 if the split has no more."""
        cdef Py_ssize_t stop
        cdef bint ours
        while self.origin + self.at < self.end:
            if self.next_lf < self.at:
                self.next_lf = self.find(LF, self.at, self.filled)
            if self.next_cr < self.at:
                self.next_cr = self.find(CR, self.at, self.filled)
            stop = min(self.next_lf, self.next_cr)
            ours = self.origin + self.at >= self.start
            if stop - self.at > MAX_RECORD:
                if ours:
                    raise line_too_long(self.file, self.origin + self.at)
                break
            if self.exhausted:
                return stop if self.at < self.filled else -1
            if stop + (stop == self.next_cr) < self.filled:
                return stop
            if not ours and self.origin + stop >= self.end:
                break
            self.refill()
        return -1

    cdef inline Py_ssize_t ending_size(self, Py_ssize_t stop) noexcept:
        if stop == self.filled:
            return 0
        return 2 if stop + 1 == self.next_lf and self.next_lf < self.filled else 1

    cdef inline Py_ssize_t find(self, int byte, Py_ssize_t first, Py_ssize_t stop) noexcept:
        cdef char* found = <char*>memchr(self.data + first, byte, stop - first)
        return found - self.data if found else stop

    cdef int refill(self) except -1:
        cdef Py_ssize_t kept = self.filled - self.at
        # Reading in step with a long line keeps the searches over it linear.
        cdef Py_ssize_t wanted = max(self.read_size, min(kept, MAX_RECORD + 2 - kept))
        memmove(self.data, self.data + self.at, kept)
        self.origin += self.at
        self.at = 0
        self.filled = kept
        self.next_lf = self.next_cr = self.next_high = -1
        if len(self.buffer) < kept + wanted:
            PyByteArray_Resize(self.buffer, kept + wanted + FIRST_READ)
            self.data = PyByteArray_AS_STRING(self.buffer)
        with memoryview(self.buffer)[kept : kept + wanted] as room:
            count = self.file.readinto(room)
        self.filled += <Py_ssize_t>min(count, wanted)
        self.exhausted = count == 0
        cdef int64_t left = self.end - self.origin - self.filled
        self.read_size = max(FIRST_READ, min(4 * self.read_size, LARGEST_READ, left))
        return 0

    cdef inline bint is_ascii(self, Py_ssize_t first, Py_ssize_t stop) noexcept:
        cdef uint64_t words[4]
        cdef Py_ssize_t at = first
        if self.next_high < first:
            while at + 32 <= self.filled:
                memcpy(words, self.data + at, 32)
                if (words[0] | words[1] | words[2] | words[3]) & 0x8080808080808080ULL:
                    break
                at += 32
            while at < self.filled and <unsigned char>self.data[at] < 128:
                at += 1
            self.next_high = at
        return self.next_high >= stop

    cdef inline object decode(self, Py_ssize_t first, Py_ssize_t stop):
        if stop - first > 1 and self.utf8 and self.is_ascii(first, stop):
            text = PyUnicode_New(stop - first, 127)
            memcpy(PyUnicode_DATA(text), self.data + first, stop - first)
            return text
        try:
            if self.utf8:
                return PyUnicode_DecodeUTF8(self.data + first, stop - first, self.errors)
            return PyUnicode_Decode(self.data + first, stop - first, self.codec, self.errors)
        except UnicodeDecodeError as error:
            raise undecodable(self.file, self.origin + first, error, self.encoding) from None

    cdef inline object fields(self, Py_ssize_t first, Py_ssize_t stop):
        """None for an empty line."""
        cdef Py_ssize_t tab
        if first < stop and self.utf8 and self.is_ascii(first, stop):
            tab = self.find(TAB, first, stop)
            return self.record(self.decode(first, tab), self.decode(min(tab + 1, stop), stop))
        line = self.decode(first, stop)
        return line.partition("\t")[::2] if line else None
