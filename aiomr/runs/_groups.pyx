# cython: auto_pickle=False
"""The reduce side: merge runs into keys and their values. `groups.py` is the definition."""

cimport cython

from aiomr.runs._bytes cimport *
from aiomr.runs._exclusion cimport Owner, await_turn, enter, leave
from aiomr.runs._keys cimport END, part_in_direction, prefix_size, read_key
from aiomr.runs._records cimport Head, Merge
from aiomr.runs._values cimport read_value

from bisect import bisect_right
from itertools import chain

from aiomr.folds import Identity, Sum
from aiomr.runs._records import merge_into
from aiomr.runs._table import release_spare
from aiomr.runs.classes import ClassTable
from aiomr.runs.combiner import stale_values
from aiomr.runs.keys import refuse_mixed_directions
from aiomr.runs.limits import Corrupt
from aiomr.runs.multipass_merge import MultipassMerge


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
    cdef bint has_value  # Whether the merge's head is a value of the current group.
    cdef size_t group_start, largest_size
    cdef Owner owner

    def __init__(self, runs, partitioning, budget, scratch_dir):
        release_spare()  # The memory is the reducer's now.
        self.classes = ClassTable()
        self.passes = MultipassMerge(budget, scratch_dir, self.classes, merge_into)
        self.runs = list(runs)
        self.cuts = partitioning.cuts or []
        self.group_by, self.sort_values = partitioning.group_by, partitioning.sort_values

    def __dealloc__(self):
        release(&self.prefix)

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
        if fold is Identity:
            while self.next_group():
                while self.has_value:
                    yield self.key, self.take()
        elif fold is Sum:
            while self.next_group():
                yield self.key, self.total()
        else:
            for key, values in self:
                yield from fold(key, values)

    def close(self):
        """Remove scratch files. Reaching the end does this, and so does being dropped."""
        self.passes.scratch.clear()

    cdef inline Values values(self):
        cdef Values values = Values.__new__(Values)
        values.groups, values.group, values.ended = self, self.groups, not self.has_value
        return values

    cdef object total(self):
        total = self.take()
        if type(total) is not int and type(total) is not float:
            return Sum(self.key, chain([total], self.values()))[0][1]
        while self.has_value:
            value = self.take()
            if type(value) is not type(total):
                return Sum(self.key, chain([total, value], self.values()))[0][1]
            total = total + value
        return total

    cdef object fail(self, error):
        is_damage = self.merge is not None and isinstance(error, Corrupt)
        self.failure = self.merge.blame(error) if is_damage else error
        return self.failure

    cdef object take(self):
        """The next value, given that there is one."""
        cdef Head* head
        cdef const u8* data
        cdef size_t start
        enter(&self.owner)
        try:
            if not self.has_value:  # Another thread took it during the wait.
                raise stale_values()
            head = self.merge.head
            data = self.merge.value()
            if self.sort_values:
                start = prefix_size(head.key, head.key_size, 0)
                value = read_key(head.key + start, head.key_size - start, data + 1, head.value_size - 1)
            else:
                value = read_value(data, head.value_size, self.classes)
            self.records_read += 1
            self.advance()
            return value
        except BaseException as error:
            failure = self.fail(error)
        finally:
            leave(&self.owner)
        raise failure

    cdef inline int advance(self) except -1:
        cdef Head* head
        while True:
            self.merge.advance()
            head = self.merge.head
            self.has_value = head.repeated or starts_with(head.key, head.key_size, &self.prefix)
            if head.value_size or not self.has_value:
                return 0

    cdef bint next_group(self) except -1:
        enter(&self.owner)
        try:
            if self.failure is None:
                self.end_group()
                return self.start_group()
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
            self.largest = self.key, self.largest_size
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
            self.key = read_key(self.prefix.data, head.key_size + self.group_by, head.marks, head.marks_size)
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
