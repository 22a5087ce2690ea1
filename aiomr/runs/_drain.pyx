# cython: auto_pickle=False
"""Empty a table into sorted, combined runs. `Buffer.drain` in `buffer.py` is the definition."""

cimport cython
from libc.string cimport memcmp, memcpy

from aiomr.runs._bytes cimport *
from aiomr.runs._keys cimport prefix_size, read_key, remove_desc, write_key
from aiomr.runs._table cimport Ref, Walk, key_of, marks_of, value_of
from aiomr.runs._totals cimport WIDE, write_total
from aiomr.runs._values cimport COLUMNS, names_at, read_value, write_row, write_value

from itertools import chain
from types import GeneratorType as _GeneratorType

from aiomr.folds import Fields, Fold, Sum
from aiomr.runs import combiner
from aiomr.runs._values import decode_value, encode_value

cdef object GeneratorType = _GeneratorType

cdef enum:
    AHEAD = 16  # How many entries are on their way from memory.
    SHORT_VALUE = 256


@cython.final
cdef class Drain:
    def __init__(self, Table table, partitioning, combine, budget, always_combine, classes):
        self.table, self.combine, self.classes = table, combine, classes
        self.is_fold = isinstance(combine, Fold)
        self.combines_one = combine is Sum or isinstance(combine, Fields) or always_combine
        self.group_by = partitioning.group_by or 0
        self.has_headings = partitioning.group_by or partitioning.sort_values
        self.piece_size = combiner.piece_size(budget)

    def __dealloc__(self):
        release(&self.heading)
        release(&self.scratch)
        release(&self.marks)
        release(&self.cells)

    cdef int write(self, object file) except -1:
        cdef Table table = self.table
        cdef size_t partition, i, count
        table.sort()
        count = table.bounds[table.partitions]
        self.writer, self.heading.size = RecordWriter(file), 0
        for partition in range(table.partitions):
            for i in range(table.bounds[partition], table.bounds[partition + 1]):
                if i + AHEAD < count:
                    look_ahead(table, table.items + i)
                if self.has_headings:
                    self.write_heading(table.items + i, table.items + table.bounds[partition + 1])
                self.write_entry(table.entry(table.items[i].entry))
                self.work += 1
            self.writer.end_run()
        self.writer = None
        table.clear()
        return 0

    cdef int write_heading(self, Item* item, Item* end) except -1:
        """If a group starts here, open it with the marks of its first key in input order."""
        cdef Entry* entry = self.table.entry(item.entry)
        cdef Entry* first = entry
        if self.heading.size and starts_with(key_of(entry), entry.key_size, &self.heading):
            return 0
        self.heading.size = 0
        put(&self.heading, key_of(entry), prefix_size(key_of(entry), entry.key_size, self.group_by))
        while self.has_marks and item < end:
            entry = self.table.entry(item.entry)
            if not starts_with(key_of(entry), entry.key_size, &self.heading):
                break
            first = min(first, entry)
            item += 1
        self.writer.set_key(self.heading.data, self.heading.size, marks_of(first), first.marks_size)
        return self.writer.add(NULL, 0)

    cdef inline int write_entry(self, Entry* entry) except -1:
        cdef Walk walk
        cdef const u8* value = value_of(entry)
        cdef size_t size = entry.value_size
        self.writer.set_key(key_of(entry), entry.key_size, marks_of(entry), entry.marks_size)
        if entry.kind == TOTAL and not entry.last_chunk:
            self.scratch.size = 0
            write_total(&self.scratch, value, size)
            return self.writer.add(self.scratch.data, self.scratch.size)
        if self.combine is not None and (entry.last_chunk or self.combines_one):
            if self.is_fold:
                return self.write_folded(entry)
            if not (self.has_names and self.mixes_names(entry)):
                return self.write_combined(entry)
        self.writer.add(value, size)
        if entry.last_chunk:
            walk = self.table.walk(entry)
            while (value := self.table.next_value(&walk, &size)) != NULL:
                self.writer.add(value, size)
        return 0

    cdef bint mixes_names(self, Entry* entry) noexcept:
        cdef Walk walk = self.table.walk(entry)
        cdef const u8* value
        cdef size_t size
        while (value := self.table.next_value(&walk, &size)) != NULL:
            if names_id(value) != names_id(value_of(entry)):
                return True
        return False

    cdef int write_folded(self, Entry* entry) except -1:
        cdef bytes data
        if entry.kind == ROW:
            values = self.row_pieces(entry)
        else:
            values = [to_bytes(value_of(entry), entry.value_size)]
        if entry.last_chunk or entry.kind != ROW:
            self.combining = read_key(key_of(entry), entry.key_size, marks_of(entry), entry.marks_size)
            values = combiner.fold_in_pieces(
                self.combine,
                self.combining,
                chain(values, values_of(self, entry, False)),
                self.piece_size,
                self.classes,
                encode_value,
                decode_value,
            )
        for data in values:
            self.writer.add(data, len(data))
        self.combining = None
        return 0

    cdef list row_pieces(self, Entry* row):
        """A row's cells as encoded dicts, in the order in which they first came."""
        cdef Row links = (<Row*>value_of(row))[0]
        cdef Entry* cell
        cdef size_t i, count
        cdef u8 head[16]
        pieces = []
        self.cells.size = 0
        for i in reversed(range(links.cells)):
            store32(extend(&self.cells, sizeof(Ref)), links.newest[i % LANES])
            links.newest[i % LANES] = self.table.entry(links.newest[i % LANES]).last_chunk
            prefetch(<u8*>self.table.entry(links.newest[i % LANES]) + 56)
        while self.cells.size or not pieces:
            self.scratch.size, count = 0, 0
            while self.cells.size and self.scratch.size <= self.piece_size:
                self.cells.size -= sizeof(Ref)
                cell = self.table.entry(load32(self.cells.data + self.cells.size))
                put(&self.scratch, key_of(cell) + row.key_size, cell.key_size - row.key_size)
                write_total(&self.scratch, value_of(cell), WIDE)
                count += 1
            head[0] = links.tag
            start = to_bytes(head, store_varint(head + 1, count) - head)
            pieces.append(start + to_bytes(self.scratch.data, self.scratch.size))
        return pieces

    cdef int write_combined(self, Entry* entry) except -1:
        cdef Values values = values_of(self, entry, True)
        key = self.combining = read_key(key_of(entry), entry.key_size, marks_of(entry), entry.marks_size)
        names = names_at(value_of(entry) + 1, self.classes) if value_of(entry)[0] == COLUMNS else None
        try:
            pairs = self.combine(key, values)
            for pair in pairs if type(pairs) is GeneratorType else combiner.pairs_of(pairs):
                if type(pair) is not tuple or len(<tuple>pair) != 2:
                    pair = combiner.as_pair(pair)
                other, value = <tuple>pair
                if other is not key:
                    self.check_key(entry, other)
                self.scratch.size = 0
                if names is None:
                    write_value(&self.scratch, value, self.classes)
                else:
                    write_row(&self.scratch, value, names, self.classes)
                self.writer.add(self.scratch.data, self.scratch.size)
        finally:
            values.drain = None
        self.combining = None
        return 0

    cdef int check_key(self, Entry* entry, object other) except -1:
        cdef size_t size = entry.key_size
        self.scratch.size = 0
        put(&self.scratch, key_of(entry), size)
        write_key(&self.scratch, &self.marks, other)
        remove_desc(self.scratch.data, self.scratch.size)
        if self.scratch.size != 2 * size or memcmp(self.scratch.data, self.scratch.data + size, size):
            raise combiner.changed_key(self.combining, other)
        return 0


cdef inline u64 names_id(const u8* value) noexcept:
    return load64(value + 1) if value[0] == COLUMNS else 0


cdef inline void look_ahead(Table table, Item* item) noexcept:
    """Fetch a far entry, and what a nearer one points to."""
    cdef u8* far = <u8*>table.entry(item[AHEAD].entry)
    cdef Entry* near = table.entry(item[AHEAD // 2].entry)
    cdef int lane
    prefetch(far)
    prefetch(far + 64)
    prefetch(far + 128)
    prefetch(table.entry(near.last_chunk))
    if near.kind == ROW:
        for lane in range(LANES):
            prefetch(table.entry((<Row*>value_of(near)).newest[lane]))


cdef Values values_of(Drain drain, Entry* entry, bint decoded):
    """All of an entry's values, decoded, or else those after the first as bytes."""
    cdef Values values = Values.__new__(Values)
    values.drain, values.decoded, values.walk = drain, decoded, drain.table.walk(entry)
    if decoded:
        values.value, values.size = value_of(entry), entry.value_size
    else:
        values.value = drain.table.next_value(&values.walk, &values.size)
    return values


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Values:
    cdef Drain drain  # None once the table may have moved on.
    cdef bint decoded
    cdef Walk walk
    cdef const u8* value
    cdef size_t size

    def __init__(self, *args):
        raise TypeError("cannot create 'Values' instances")

    def __iter__(self):
        return self

    def __next__(self):
        cdef const u8* value = self.value
        cdef size_t size = self.size
        if value == NULL:
            raise StopIteration
        if self.drain is None or self.drain.table.arena == NULL:
            raise combiner.stale_values()
        self.drain.work += 1
        self.value = self.drain.table.next_value(&self.walk, &self.size)
        return read_copy(value, size, self.drain.classes) if self.decoded else to_bytes(value, size)


cdef inline object read_copy(const u8* value, size_t size, object classes):
    """Decoding can let another thread run, which may end the combiner's call and free the table."""
    cdef u8 copy[SHORT_VALUE]
    if size <= SHORT_VALUE:
        return read_value(<u8*>memcpy(copy, value, size), size, classes)
    cdef bytes data = to_bytes(value, size)
    return read_value(data, size, classes)
