# cython: boundscheck=False, wraparound=False
"""The loop that calls a hook on each record. `calls.py` is its readable twin."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF

from aiomr.runs import NamedRows
from aiomr.tasks.hook_results import as_iterator, as_pair, stop_escaped


cdef extern from "Python.h":
    PyObject* PyIter_Next(object) except? NULL
    bint PyGen_CheckExact(object)
    PyObject* PyObject_Vectorcall(object, PyObject**, size_t, PyObject*)
    size_t PY_VECTORCALL_ARGUMENTS_OFFSET


cdef int raise_pending() except -1:
    return -1


cdef int raise_from_hook(str hook) except -1:
    """Apart from the call, because even a `try` that catches nothing costs time."""
    try:
        return raise_pending()
    except StopIteration as error:
        raise stop_escaped(hook) from error


cdef inline object taken_over(PyObject* item):
    owned = <object>item
    Py_DECREF(owned)
    return owned


cdef inline bint is_pair(object item) except -1:
    return type(item) is tuple and len(<tuple>item) == 2


@cython.final
cdef class Calls:
    cdef readonly str hook
    cdef readonly Py_ssize_t records, pairs
    cdef readonly bint in_record
    cdef readonly object key, value
    cdef object _function, _records, _expand
    cdef object _items  # What the hook returned, or the pairs of a Rows.
    cdef object _suspended  # What the hook returned, for as long as `_items` are those of a Rows.
    cdef bint _running

    def __cinit__(self, str hook, function, records, loop=None, expand=None):
        self.hook = hook
        self._function, self._expand = function, expand
        self._records = iter(records)
        if loop is not None:
            self._items = loop(Feed(self))

    @property
    def results(self):
        return self._items if self._suspended is None else self._suspended

    def __iter__(self):
        return self

    def __next__(self):
        """Like a generator, it refuses a second caller, whose record would replace the first one's."""
        if self._running:
            raise ValueError("generator already executing")
        self._running = True
        try:
            pair = self._next_pair()
        finally:
            self._running = False
        if pair is None:
            raise StopIteration
        return pair

    cdef inline tuple _next_pair(self):
        cdef PyObject* item
        while True:
            if self._items is not None:
                item = PyIter_Next(self._items)
                if item == NULL:
                    self._items, self._suspended = self._suspended, None
                    continue
                pair = taken_over(item)
                if not is_pair(pair):
                    if self._expand is not None and isinstance(pair, NamedRows):
                        self._items, self._suspended = self._expand(pair), self._items
                        continue
                    pair = as_pair(pair, self.hook)
                self.pairs += 1
                return <tuple>pair
            record = self._next_record()
            if record is None:
                return None
            if self._function is None:
                self.pairs += 1
                return record
            self._call()

    cdef inline tuple _next_record(self):
        """None at the end, and ever after."""
        self.in_record = False
        cdef PyObject* item = PyIter_Next(self._records)
        if item == NULL:
            self._records = iter(())
            return None
        pair = taken_over(item)
        cdef tuple record = <tuple>pair if is_pair(pair) else as_pair(pair, "The input format")
        self.key = record[0]
        self.value = record[1]
        self.records += 1
        self.in_record = True
        return record

    cdef inline int _call(self) except -1:
        cdef PyObject* arguments[3]  # The first is room for a bound method's `self`.
        arguments[1], arguments[2] = <PyObject*>self.key, <PyObject*>self.value
        cdef size_t count = 2 | PY_VECTORCALL_ARGUMENTS_OFFSET
        cdef PyObject* result = PyObject_Vectorcall(self._function, arguments + 1, count, NULL)
        if result == NULL:
            raise_from_hook(self.hook)
        returned = taken_over(result)
        if PyGen_CheckExact(returned):
            self._items = returned
        elif type(returned) is list:
            self._items = iter(returned)
        elif returned is not None:
            self._items = as_iterator(returned, self.hook)
        return 0


@cython.final
cdef class Feed:
    """The records, for a hook that loops over them itself."""

    cdef Calls calls

    def __cinit__(self, Calls calls not None):
        self.calls = calls

    def __iter__(self):
        return self

    def __next__(self):
        record = self.calls._next_record()
        if record is None:
            raise StopIteration
        return record
