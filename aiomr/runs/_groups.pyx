# cython: auto_pickle=False
"""The reduce side: merge runs into keys and their values. `groups.py` is the definition."""

cimport cython
from libc.string cimport memcpy

from aiomr.runs._bytes cimport *
from aiomr.runs._columns cimport Columns
from aiomr.runs._exclusion cimport Owner, await_turn, enter, leave
from aiomr.runs._keys cimport END, part_in_direction, prefix_size, read_key
from aiomr.runs._records cimport Head, Merge
from aiomr.runs._totals cimport MAX_TOTAL, Folder
from aiomr.runs._values cimport COLUMNS, names_at, read_value

from bisect import bisect_right
from itertools import chain

from aiomr.folds import Identity
from aiomr.runs._records import merge_into
from aiomr.runs._table import release_spare
from aiomr.runs.classes import ClassTable
from aiomr.runs.combiner import stale_values
from aiomr.runs.keys import refuse_mixed_directions
from aiomr.runs.limits import Corrupt, group_too_large
from aiomr.runs.multipass_merge import MultipassMerge

cdef object UNREAD = object()


@cython.final
cdef class Groups:
    """Iterates as `(key, values)` over runs given in map order. Nothing is read before the first step.

    Once a step has failed, every later one raises the same error, so that user code cannot hide it.
    `largest` is the key and size of the largest finished group, or None.
    """

    cdef readonly size_t records_read, groups
    cdef readonly object largest
    cdef object classes, passes, runs, cuts, failure, key
    cdef bint group_by, sort_values
    cdef Merge merge
    cdef Bytes prefix  # What the keys of the current group start with.
    cdef Bytes marks  # Of the group's key.
    cdef bint has_value  # Whether the merge's head is a value of the current group.
    cdef size_t group_start, largest_size
    cdef Owner owner
    cdef u8 total[MAX_TOTAL + SLACK]
    cdef u8 term[MAX_TOTAL + SLACK]  # A copy of the head's value, with slack after it.

    def __init__(self, runs, partitioning, budget, scratch_dir):
        release_spare()  # The memory is the reducer's now.
        self.classes = ClassTable()
        self.passes = MultipassMerge(budget, scratch_dir, self.classes, merge_into)
        self.runs = list(runs)
        self.cuts = partitioning.cuts or []
        self.group_by, self.sort_values = partitioning.group_by, partitioning.sort_values

    def __dealloc__(self):
        release(&self.prefix)
        release(&self.marks)

    @property
    def work(self):
        """Rises whenever anything moves. Any thread may read it."""
        return self.records_read + self.passes.work

    def __iter__(self):
        return self

    def __next__(self):
        if not self.next_group():
            raise StopIteration
        return self.key, self.values()

    def pairs(self, fold):
        """What `reduce = fold` yields."""
        cdef Folder folder = Folder(fold, self.classes)
        while self.next_group():
            if fold is not Identity:
                yield self.key, self.folded(folder, self.fold_encoded(folder))
            while self.has_value:
                yield self.key, self.take()

    def named_pairs(self, fold, Columns columns not None, size_t rows, size_t size):
        """The same as `(names, key, value)`. Pairs that have `columns.names` may go straight in `columns`.

        It yields None whenever those have this many rows or this size, and the caller must empty them.
        """
        cdef Folder folder = Folder(fold, self.classes)
        cdef const u8* id
        cdef size_t total
        while self.next_group(False):
            while self.has_value:
                id = self.names_id()
                names = None if id == NULL else names_at(id, self.classes)
                if fold is Identity and columns.takes(id):
                    self.add_record(columns, id, True)
                elif fold is Identity:
                    yield names, self.group_key(), self.take()
                elif not (total := self.fold_encoded(folder)) or not self.add_total(columns, total):
                    yield names, self.group_key(), self.folded(folder, total)
                if columns.rows >= rows or columns.is_over(size):
                    yield None

    def fill(self, Columns columns not None, size_t rows, size_t size, size_t group_limit):
        """Add whole groups to the columns, until they have this many rows or this size, or all are taken."""
        cdef size_t limit
        while columns.rows < rows and not columns.is_over(size) and self.next_group(False):
            limit = columns.measure() + group_limit
            while self.has_value:
                self.add_record(columns, self.names_id(), False)
                if columns.is_over(limit):
                    raise group_too_large(self.group_key(), group_limit)

    def close(self):
        """Remove scratch files. Reaching the end does this, and so does being dropped."""
        self.passes.scratch.clear()

    cdef inline Values values(self):
        cdef Values values = Values.__new__(Values)
        values.groups, values.group, values.ended = self, self.groups, not self.has_value
        return values

    cdef inline Cursor group_cursor(self) noexcept:
        return Cursor(self.prefix.data, self.prefix.data + self.prefix.size + self.group_by)

    cdef inline bint add_total(self, Columns columns, size_t size) except -1:
        """Add the group's total to the columns, if it is complete and they take it."""
        if self.has_value or self.total[0] != COLUMNS or not columns.takes(self.total + 1):
            return False
        cdef const u8* total = self.total
        columns.add_key(total + 1, self.group_cursor(), marks_in(&self.marks), self.classes)
        columns.add_value(Cursor(total, total + size), self.classes)
        return True

    cdef Py_ssize_t fold_encoded(self, Folder folder) except -1:
        """Fold as many of the group's values into `total` as need no Python, and return its size, or 0."""
        cdef size_t size = 0
        try:
            while self.has_value and self.merge.head.value_size <= MAX_TOTAL and not self.sort_values:
                memcpy(self.term, self.merge.head.value, self.merge.head.value_size)
                if size:
                    if not folder.add(self.total, self.term):
                        break
                elif not (size := folder.start(self.total, self.term)):
                    break
                self.records_read += 1
                self.advance()
        except Corrupt as error:
            raise self.fail(error) from None
        return size

    cdef object folded(self, Folder folder, size_t total_size):
        """The group's result, given what `fold_encoded` returned."""
        if not total_size:
            return folder.fold(self.group_key(), self.values())[0][1]
        total = read_value(self.total, total_size, self.classes)
        return folder.fold(self.group_key(), chain([total], self.values()))[0][1] if self.has_value else total

    cdef int add_record(self, Columns columns, const u8* id, bint by_group) except -1:
        """Move the head to the columns, under its own key or its group's."""
        cdef Head* head = self.merge.head
        cdef size_t split = prefix_size(head.key, head.key_size, 0) if self.sort_values else head.key_size
        cdef Cursor key = Cursor(head.key, head.key + split), tail = Cursor(key.end, head.key + head.key_size)
        cdef Cursor marks = Cursor(head.marks, head.marks + head.marks_size)
        cdef const u8* value = self.merge.value()
        if by_group or not self.group_by:
            key, marks = self.group_cursor(), marks_in(&self.marks)
        try:
            if id == NULL or not columns.add_key(id, key, marks, self.classes):
                whole_key = read_key(key.at, key.end - key.at, marks.at, marks.end - marks.at)
                columns.add(None if id == NULL else names_at(id, self.classes), whole_key, self.head_value())
            elif self.sort_values:
                columns.add_sorted_value(tail, self.value_marks())
            else:
                columns.add_value(Cursor(value, value + head.value_size), self.classes)
            self.records_read += 1
            self.advance()
        except Corrupt as error:
            raise self.fail(error) from None
        return 0

    cdef object fail(self, error):
        is_damage = self.merge is not None and isinstance(error, Corrupt)
        self.failure = self.merge.blame(error) if is_damage else error
        return self.failure

    cdef object take(self):
        """The next value, given that there is one."""
        enter(&self.owner)
        try:
            if not self.has_value:  # Another thread took it during the wait.
                raise stale_values()
            value = self.head_value()
            self.records_read += 1
            self.advance()
            return value
        except BaseException as error:
            failure = self.fail(error)
        finally:
            leave(&self.owner)
        raise failure

    cdef inline object head_value(self):
        cdef Head* head = self.merge.head
        cdef const u8* data = self.merge.value()
        if not self.sort_values:
            return read_value(data, head.value_size, self.classes)
        cdef size_t start = prefix_size(head.key, head.key_size, 0)
        cdef Cursor marks = self.value_marks()
        return read_key(head.key + start, head.key_size - start, marks.at, marks.end - marks.at)

    cdef inline Cursor value_marks(self) except *:
        """Under sort_values, they follow a flag and, if it is set, the id of the column names."""
        cdef Cursor marks = Cursor(self.merge.value(), self.merge.value() + self.merge.head.value_size)
        take(&marks, 8 if take(&marks, 1)[0] else 0)
        return marks

    cdef inline const u8* names_id(self) except? NULL:
        """Of the head's value, or NULL."""
        cdef const u8* data = self.merge.value()
        cdef bint is_named = data[0] == (1 if self.sort_values else COLUMNS)
        return data + 1 if is_named and self.merge.head.value_size >= 9 else NULL

    cdef inline int advance(self) except -1:
        cdef Head* head
        while True:
            self.merge.advance()
            head = self.merge.head
            self.has_value = head.repeated or starts_with(head.key, head.key_size, &self.prefix)
            if head.value_size or not self.has_value:
                return 0

    cdef inline object group_key(self):
        """It is decoded only when it is needed."""
        cdef size_t size = self.prefix.size + self.group_by
        if self.key is UNREAD:
            self.key = read_key(self.prefix.data, size, self.marks.data, self.marks.size)
        return self.key

    cdef bint next_group(self, bint reads_key=True) except -1:
        enter(&self.owner)
        try:
            if self.failure is None:
                self.end_group()
                if not self.start_group():
                    return False
                if reads_key:
                    self.group_key()
                return True
        except BaseException as error:
            self.fail(error)
        finally:
            leave(&self.owner)
        raise self.failure

    cdef inline int end_group(self) except -1:
        while self.has_value:
            self.records_read += 1
            self.advance()
        if self.records_read - self.group_start > self.largest_size:
            self.largest_size = self.records_read - self.group_start
            self.largest = self.group_key(), self.largest_size
        self.group_start = self.records_read
        return 0

    cdef inline bint start_group(self) except -1:
        cdef Head* head
        if self.merge is None:
            self.merge = Merge(self.passes.narrow(self.runs))
        while not self.has_value:  # A combiner may have dropped all that stood under a heading.
            head = self.merge.head
            if head.key == NULL:
                return self.end()
            if part_in_direction(self.prefix.data, self.prefix.size, head.key, head.key_size):
                last = to_bytes(self.prefix.data, self.prefix.size)
                refuse_mixed_directions(last, to_bytes(head.key, head.key_size))
            self.prefix.size = 0
            put(&self.prefix, head.key, head.key_size)
            self.prefix.data[head.key_size] = END  # In the slack: it makes a tuple of group_by's fields.
            self.marks.size, self.key = 0, UNREAD
            put(&self.marks, head.marks, head.marks_size)
            if head.value_size:
                self.has_value = True
            else:
                self.advance()
        self.groups += 1
        return True

    cdef bint end(self) except -1:
        last = to_bytes(self.prefix.data, self.prefix.size)
        for cut in self.cuts[bisect_right(self.cuts, last):][:1]:
            refuse_mixed_directions(last, cut)  # The next reducer's first key.
        self.close()
        return False


cdef inline Cursor marks_in(Bytes* marks) noexcept:
    return Cursor(marks.data, marks.data + marks.size)


@cython.final
@cython.freelist(4)
cdef class Values:
    """One key's values, which threads may share. After the next key is out, skipped ones are an error."""

    cdef Groups groups
    cdef size_t group
    cdef bint ended

    def __init__(self, *args):
        raise TypeError("cannot create 'Values' instances")

    def __iter__(self):
        return self

    def __next__(self):
        await_turn(&self.groups.owner)
        if self.groups.failure is not None:
            raise self.groups.failure
        if self.ended:
            raise StopIteration
        if self.group != self.groups.groups or not self.groups.has_value:
            raise stale_values()
        value = self.groups.take()
        self.ended = not self.groups.has_value
        return value
