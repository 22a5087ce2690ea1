# cython: auto_pickle=False, binding=False
"""The pairs that a map attempt holds in memory. `buffer.py` is the definition.

A pair is encoded at once, but waits in a batch before it goes into the table, so that the cache misses of
many look-ups overlap.
"""

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from libc.string cimport memcpy, memset

from aiomr.runs._bytes cimport *
from aiomr.runs._cells cimport Cells
from aiomr.runs._drain cimport CELL, LANES, PLAIN, ROW, TOTAL, Drain, Row
from aiomr.runs._keys cimport Router, write_key, write_key_cells, write_key_fields
from aiomr.runs._table cimport Entry, Slot, Table, key_of, marks_of, value_of
from aiomr.runs._totals cimport *
from aiomr.runs._values cimport (
    BYTES, DICT, NONE, STR, TALLY, write_cells, write_number, write_numbers, write_row, write_value,
)

from aiomr.folds import Sum
from aiomr.runs import column_names
from aiomr.runs.combiner import NEVER_SUMMED, names_for_dicts

cdef object ROWS = column_names.ROWS

cdef enum:
    BATCH = 128
    BATCH_BYTES = 1 << 16

# A pair in the batch, or one item of a pair whose value is a flat dict.
# Its bytes are the key, the item's name, the marks and the value, in that order.
cdef struct Waiting:
    size_t start
    u32 key_size, name_size, marks_size, value_size
    u32 hash, item_hash  # Of the key, and of the key with the name.
    u8 dict_tag  # 0 for a whole pair.


@cython.final
cdef class Buffer:
    """Gathers values by key. At the budget it calls `spill`, which must call `drain`.

    Only its Collector may call it, and that keeps other threads and re-entrant calls out.
    """

    cdef readonly size_t records, added
    cdef Table table
    cdef Router router
    cdef Drain drainer
    cdef object classes, partitioning, dict_names
    cdef object spill  # None outside `extend` and `settle`.
    cdef Folder folder
    cdef Folding fold
    cdef bint sort_values
    cdef bint rows_allowed  # Off for good after a dict that is not flat, so that no later one overtakes it.
    cdef u64 row_weight  # Bounds the sum in any cell.
    cdef Waiting batch[BATCH]
    cdef size_t waiting, batch_limit
    cdef Bytes staged, marks, scratch

    def __init__(self, partitioning, combine, budget, always_combine, classes):
        self.table = Table(budget, partitioning.reducers)
        self.router = Router(partitioning)
        self.drainer = Drain(self.table, partitioning, combine, budget, always_combine, classes)
        self.classes, self.sort_values = classes, partitioning.sort_values
        self.partitioning, self.dict_names = partitioning, names_for_dicts(combine)
        self.folder = Folder(combine, classes)
        self.fold = self.folder.kind
        self.rows_allowed = self.fold == SUM
        self.batch_limit = 1 if self.router.custom else BATCH  # A partitioner's error is its own pair's.

    def __dealloc__(self):
        release(&self.staged)
        release(&self.marks)
        release(&self.scratch)

    @property
    def work(self):
        return self.records + self.drainer.work

    @property
    def combining(self):
        return self.drainer.combining

    def extend(self, pairs, spill):
        self.spill = spill
        try:
            for pair in pairs:
                if type(pair) is not tuple or PyTuple_GET_SIZE(pair) != 2:
                    raise TypeError("pairs must be tuples of two")
                if <object>PyTuple_GET_ITEM(pair, 0) is ROWS:
                    self.add_rows(<object>PyTuple_GET_ITEM(pair, 1))
                    continue
                self.stage(<object>PyTuple_GET_ITEM(pair, 0), <object>PyTuple_GET_ITEM(pair, 1))
                pair = None  # So that zip and its like can reuse their tuple.
                self.end_pair()
        finally:
            self.spill = None

    def add(self, key, value, /):
        self.require_extending()
        self.stage(key, value)
        self.end_pair()
        self.added += 1

    def add_fields(self, first, second, value, /):
        cdef size_t start = self.staged.size
        self.require_extending()
        if self.router.least_fields > 2 or (self.fold == SUM and type(value) not in (int, float, tuple, dict)):
            self.stage((first, second), value)
        else:
            write_key_fields(&self.staged, &self.marks, first, second)
            self.stage_value(start, None, value)
        self.end_pair()
        self.added += 1

    def add_item(self, key, name, number, /):
        cdef size_t start = self.staged.size
        cdef Waiting* w = self.batch + self.waiting
        self.require_extending()
        if self.rows_allowed and type(name) is str and type(key) is str and not self.router.least_fields:
            write_key(&self.staged, &self.marks, key)
            self.end_key(w, start)
            if self.stage_item(w, name, number):
                self.end_pair()
                self.added += 1
                return
            self.staged.size = start
        self.add(key, {name: number})

    def settle(self, spill):
        """Call this after the last `extend`."""
        self.spill = spill
        try:
            self.flush()
        finally:
            self.spill = None

    def drain(self, file):
        """Write a combined, sorted run for each partition, and start afresh."""
        self.drainer.write(file)

    def close(self):
        self.waiting = 0
        self.table.close()

    cdef inline int require_extending(self) except -1:
        if self.spill is None:
            raise RuntimeError("pairs can be added only during extend")
        return 0

    cdef inline int end_pair(self) except -1:
        if self.waiting >= self.batch_limit or self.staged.size >= BATCH_BYTES:
            self.flush()
        self.records += 1
        return 0

    cdef inline int stage(self, object key, object value) except -1:
        """After an error, what it staged is unused bytes."""
        cdef size_t start = self.staged.size
        write_key(&self.staged, &self.marks, key)
        if type(key) is not tuple or <size_t>PyTuple_GET_SIZE(key) < self.router.least_fields:
            if self.router.least_fields:
                self.router.check(key, self.staged.data + start, self.staged.size - start)
        return self.stage_value(start, key, value)

    cdef inline int stage_value(self, size_t start, object key, object value) except -1:
        """The key is staged from `start` on. Its object is only for the error of a value that Sum refuses."""
        cdef Waiting* w = self.batch + self.waiting
        if self.sort_values:
            write_key(&self.staged, &self.scratch, value)
        start = self.end_key(w, start)
        if self.sort_values:
            put_byte(&self.staged, 0)
            put(&self.staged, self.scratch.data, self.scratch.size)
        elif type(value) is dict and self.rows_allowed and self.add_only_item(w, value):
            return 0
        elif type(value) is dict and self.dict_names is not None:
            write_row(&self.staged, value, self.dict_names, self.classes)
        elif not write_numbers(&self.staged, value):
            write_value(&self.staged, value, self.classes)
        w.value_size = self.staged.size - start
        if self.fold == SUM and type(value) is not int and not isinstance(value, tuple):
            if isinstance(value, dict):
                if self.rows_allowed and self.is_flat(self.staged.data + start, w.value_size):
                    return self.add_items(w[0])
                self.rows_allowed = False
            elif type(value) is not float and type(value) in NEVER_SUMMED:
                Sum(key, [value])
        self.waiting += 1
        return 0

    cdef inline Py_ssize_t end_key(self, Waiting* w, size_t start) except -1:
        """Begin the pair whose key is staged from `start` on, and return where its value starts."""
        w[0] = Waiting(start, self.staged.size - start, 0, self.marks.size, 0, 0, 0, 0)
        if self.marks.size:
            put(&self.staged, self.marks.data, self.marks.size)
            self.drainer.has_marks = True
        return self.staged.size

    cdef int add_rows(self, object rows) except -1:
        """No Python object is made for a row, unless one of its columns has no cells of its own kind."""
        names = rows.names
        rows.check(self.partitioning)
        cdef bytes id = self.classes.column_id(names)
        cdef bint key_is_tuple = type(names.key) is tuple, value_is_tuple = type(names.value) is tuple
        cdef size_t row, start
        cdef Cells keys, values
        cdef Waiting* w
        self.rows_allowed, self.drainer.has_names = False, True
        for count, key_columns, value_columns in rows.columns():
            keys, values = Cells(key_columns, count), Cells(value_columns, count)
            for row in range(keys.rows):
                w, start = self.batch + self.waiting, self.staged.size
                write_key_cells(&self.staged, &self.marks, keys.row(row), keys.count, key_is_tuple)
                if self.sort_values:
                    write_key_cells(
                        &self.staged, &self.scratch, values.row(row), values.count, value_is_tuple
                    )
                start = self.end_key(w, start)
                if self.sort_values:
                    put_byte(&self.staged, 1)
                    put(&self.staged, <u8*>id, len(id))
                    put(&self.staged, self.scratch.data, self.scratch.size)
                else:
                    write_cells(&self.staged, id, values.row(row), values.count, self.classes)
                w.value_size = self.staged.size - start
                self.waiting += 1
                self.end_pair()
        return 0

    cdef inline bint add_only_item(self, Waiting* w, dict row) except -1:
        """A short cut for the likes of {word: 1}, whose item can go straight after the key."""
        cdef Py_ssize_t position = 0
        cdef PyObject* name
        cdef PyObject* number
        if len(row) != 1 or w.marks_size:
            return False
        PyDict_Next(row, &position, &name, &number)
        return type(<object>name) is str and self.stage_item(w, <object>name, <object>number)

    cdef inline bint stage_item(self, Waiting* w, str name, object number) except -1:
        cdef size_t start = self.staged.size
        if len(name) > BATCH_BYTES:
            return False
        write_value(&self.staged, name, None)
        cdef size_t middle = self.staged.size
        if not write_number(&self.staged, number) or not self.fits_cell(self.staged.data + middle):
            self.staged.size = start
            return False
        w.dict_tag, w.name_size, w.value_size = DICT, middle - start, self.staged.size - middle
        self.waiting += 1
        return True

    cdef inline size_t fits_cell(self, const u8* value) noexcept:
        """The size of a number that cannot overflow a cell, or else 0."""
        cdef Number n = number_at(value)
        if n.tag == INT64:
            self.row_weight += n.bits if <i64>n.bits >= 0 else -n.bits
        return 0 if self.row_weight >> 63 else n.size

    cdef inline bint is_flat(self, const u8* value, size_t size) except -1:
        """Whether a dict holds only numbers that cannot overflow a cell, under simple names."""
        cdef Cursor c = Cursor(value + 1, value + size)
        cdef i64 _
        if not DICT <= value[0] <= TALLY:
            return False
        for _ in range(take_varint(&c)):
            if not skip_name(&c) or not (size := self.fits_cell(c.at)):
                return False
            c.at += size
        return True

    cdef inline int add_items(self, Waiting pair) except -1:
        """Replace a staged pair by its dict's items. An empty dict becomes one item with no name."""
        cdef size_t size = self.staged.size - pair.start
        cdef Cursor c
        cdef const u8* key
        cdef const u8* name
        cdef u8* to
        self.scratch.size, self.staged.size = 0, pair.start
        put(&self.scratch, self.staged.data + pair.start, size)
        key = self.scratch.data
        c = Cursor(key + pair.key_size + pair.marks_size, key + size)
        pair.dict_tag, pair.value_size = take(&c, 1)[0], 0
        take_varint(&c)
        while True:
            name = c.at
            if c.at < c.end:
                skip_name(&c)
                pair.name_size, pair.value_size = c.at - name, number_at(c.at).size
            pair.start = self.staged.size
            to = extend(&self.staged, size_of(&pair))
            to = copy(to, key, pair.key_size)
            to = copy(to, name, pair.name_size)
            to = copy(to, key + pair.key_size, pair.marks_size)
            copy(to, take(&c, pair.value_size), pair.value_size)
            self.batch[self.waiting] = pair
            self.waiting += 1
            if c.at == c.end:
                return 0
            if self.waiting == BATCH or self.staged.size >= BATCH_BYTES:
                self.flush()

    cdef int flush(self) except -1:
        cdef Table table = self.table
        cdef size_t i, size, count = self.waiting
        cdef Waiting* w
        if count and table.arena == NULL:
            table.make_room(0)
        self.waiting = self.staged.size = 0
        self.look_ahead(count)
        for i in range(count):
            w = self.batch + i
            size = size_of(w) + w.key_size  # An item may add its row too.
            if not table.has_room(size) and not table.make_room(size):
                self.spill()
                table.make_room(size)
            if w.dict_tag:
                self.store_item(w, self.staged.data + w.start)
            else:
                self.store_pair(w, self.staged.data + w.start)
        if self.staged.capacity > 16 * BATCH_BYTES:
            release(&self.staged)
        return 0

    cdef inline void look_ahead(self, size_t count) noexcept:
        cdef size_t i
        cdef Waiting* w
        for i in range(count):
            w = self.batch + i
            w.hash = w.item_hash = hash_bytes(self.staged.data + w.start, w.key_size)
            self.table.prefetch_slot(w.hash)
            if w.name_size:
                w.item_hash = hash_bytes(self.staged.data + w.start, w.key_size + w.name_size)
                self.table.prefetch_slot(w.item_hash)
        for i in range(count):
            w = self.batch + i
            self.table.prefetch_entry(w.hash, w.key_size + w.value_size)
            if w.name_size:
                self.table.prefetch_entry(w.item_hash, 0)
        if self.fold == NO_FOLD:
            for i in range(count):
                self.table.prefetch_chunk(self.batch[i].hash)

    cdef inline int store_pair(self, Waiting* w, const u8* key) except -1:
        cdef const u8* value = key + w.key_size + w.marks_size
        cdef Slot* slot = self.table.find(key, w.key_size, w.hash)
        cdef Entry* entry
        cdef u8 total[MAX_TOTAL + SLACK]
        cdef size_t size
        if slot.entry:
            entry = self.table.entry(slot.entry)
            if entry.kind != TOTAL or entry.last_chunk or not self.folder.add(value_of(entry), value):
                self.table.append(entry, value, w.value_size)
        elif size := self.folder.start(total, value):
            self.insert(slot, w, key, TOTAL, total, size)
        else:
            self.insert(slot, w, key, PLAIN, value, w.value_size)
        return 0

    cdef inline int store_item(self, Waiting* w, const u8* key) except -1:
        cdef size_t size = w.key_size + w.name_size
        cdef const u8* value = key + size + w.marks_size
        cdef Slot* slot = self.table.find(key, size, w.item_hash)
        cdef Entry* row
        cdef Entry* cell
        cdef Row* links
        cdef int lane
        cdef u8 empty_dict[2]
        if slot.entry and w.name_size:
            self.folder.add(value_of(self.table.entry(slot.entry)), value)
            return 0
        row = self.find_row(w, key)
        if row.kind != ROW:  # Leave it to Sum to say that a dict does not go with what came before.
            empty_dict[0], empty_dict[1] = w.dict_tag, 0
            self.table.append(row, empty_dict, 2)
        elif w.name_size:
            slot = self.table.find(key, size, w.item_hash)
            links = <Row*>value_of(row)
            lane = links.cells % LANES
            cell = self.table.insert(slot, w.item_hash, Entry(size, 0, WIDE, 0, links.newest[lane], CELL))
            store_number(copy(key_of(cell), key, size), number_at(value))
            links.newest[lane] = slot.entry
            links.cells += 1
        return 0

    cdef inline Entry* find_row(self, Waiting* w, const u8* key) except NULL:
        cdef Slot* slot = self.table.find(key, w.key_size, w.hash)
        cdef u8 empty[SLACK]
        if not slot.entry:
            memset(empty, 0, SLACK)
            (<Row*>empty).tag = w.dict_tag
            self.insert(slot, w, key, ROW, empty, sizeof(Row))
        return self.table.entry(slot.entry)

    cdef inline int insert(
        self, Slot* slot, Waiting* w, const u8* key, u32 kind, const u8* value, size_t size
    ) except -1:
        cdef u32 partition = self.router.partition(key, w.key_size)
        cdef Entry header = Entry(w.key_size, w.marks_size, size, partition, 0, kind)
        cdef Entry* entry = self.table.insert(slot, w.hash, header)
        copy(key_of(entry), key, w.key_size)
        copy(marks_of(entry), key + w.key_size + w.name_size, w.marks_size)
        copy(value_of(entry), value, size)
        return 0


cdef inline size_t size_of(Waiting* w) noexcept:
    return <size_t>w.key_size + w.name_size + w.marks_size + w.value_size


cdef inline u8* copy(u8* to, const u8* source, size_t size) noexcept:
    """Both places need slack after them."""
    if size <= SLACK:
        memcpy(to, source, SLACK)
    else:
        memcpy(to, source, size)
    return to + size


cdef inline bint skip_name(Cursor* c) except -1:
    """Step over a dict's key if it is of a type whose bytes are equal just when it is."""
    cdef u8 tag = take(c, 1)[0]
    if tag == STR or tag == BYTES:
        take(c, take_varint(c))
    elif tag == INT32 or tag == INT64:
        take(c, 4 if tag == INT32 else 8)
    else:
        return tag >= SMALL or tag == NONE
    return True
