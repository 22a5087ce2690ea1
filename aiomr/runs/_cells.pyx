# cython: auto_pickle=False, boundscheck=False, wraparound=False
"""Reads Arrow arrays in place, through the C data interface. `cells.py` is the definition."""

cimport cython
from cpython.datetime cimport import_datetime
from cpython.dict cimport PyDict_Copy, PyDict_Next, PyDict_SetItem
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.pycapsule cimport PyCapsule_GetPointer
from cpython.unicode cimport PyUnicode_DecodeUTF8

from aiomr.runs._bytes cimport *
from aiomr.runs._reuse cimport references, refilled

import sys

import_datetime()

TAKES_ARROW = True

# The leading members of the interface's two structs.
cdef struct ArrowSchema:
    const char* format

cdef struct ArrowArray:
    i64 length, null_count, offset, buffer_count, child_count
    const u8** buffers

cdef dict KINDS = {  # By the interface's format strings.
    b"n": NULL_CELL, b"b": BOOL_CELL, b"l": INT_CELL, b"g": FLOAT_CELL, b"tdD": DATE_CELL,
    b"tsu:": DATETIME_CELL, b"u": STR_CELL, b"U": STR_CELL, b"z": BYTES_CELL, b"Z": BYTES_CELL,
}


@cython.final
cdef class Cells:
    """Columns of `rows` rows each. The caller has validated the arrays, and decoded any dictionary."""

    def __cinit__(self, columns, size_t rows):
        cdef size_t i
        self.owners, self.rows = list(columns), rows
        self.count = len(self.owners)
        self.columns = <Column*>PyMem_Calloc(self.count + 1, sizeof(Column))
        self.cells = <Cell*>PyMem_Calloc(self.count + 1, sizeof(Cell))
        if self.columns == NULL or self.cells == NULL:
            raise MemoryError
        for i in range(self.count):
            if <size_t>len(self.owners[i]) != rows:
                raise ValueError("a column has the wrong length")
            if type(self.owners[i]) is list:
                self.columns[i] = Column(OBJECT_CELL, False, 0, NULL, <u8*><PyObject*>self.owners[i], NULL)
            else:
                self.owners[i] = self.owners[i].__arrow_c_array__()
                self.columns[i] = column_of(self.owners[i])

    def __dealloc__(self):
        PyMem_Free(self.columns)
        PyMem_Free(self.cells)


cdef Column column_of(tuple capsules) except *:
    """The capsules keep the buffers alive."""
    cdef bytes format = (<ArrowSchema*>PyCapsule_GetPointer(capsules[0], "arrow_schema")).format
    cdef ArrowArray* array = <ArrowArray*>PyCapsule_GetPointer(capsules[1], "arrow_array")
    cdef Column column = Column(KINDS[format], format in (b"U", b"Z"), array.offset, NULL, NULL, NULL)
    if column.kind != NULL_CELL:
        column.validity = array.buffers[0] if array.null_count else NULL
        column.values = array.buffers[1]
    if column.kind == STR_CELL or column.kind == BYTES_CELL:
        column.data = array.buffers[2] if array.buffers[2] != NULL else <u8*>""
    return column


cdef object object_of(const Cell* cell):
    cdef u8 date[DATETIME_SIZE]
    if cell.kind == INT_CELL:
        return cell.number
    if cell.kind == STR_CELL:
        return PyUnicode_DecodeUTF8(<const char*>cell.data, cell.number, "surrogatepass")
    if cell.kind == FLOAT_CELL:
        return as_double(cell.number)
    if cell.kind == OBJECT_CELL:
        return <object><PyObject*>cell.data
    if cell.kind == NULL_CELL or cell.kind == BOOL_CELL:
        return None if cell.kind == NULL_CELL else cell.number != 0
    if cell.kind == BYTES_CELL:
        return to_bytes(cell.data, cell.number)
    if cell.kind == DATE_CELL:
        store_days(date, cell.number)
        return load_date(date)
    store_microseconds(date, cell.number)
    return load_datetime(date, None)


def to_objects(column, size_t rows):
    cdef Cells cells = Cells([column], rows)
    cdef size_t row
    return [object_of(cells.row(row)) for row in range(rows)]


def numbered_dicts(names, columns, rows, first):
    """Each row's number, counted from `first`, and its dict."""
    return NumberedDicts(tuple(map(sys.intern, names)), Cells(columns, rows), first)


@cython.final
cdef class NumberedDicts:
    cdef tuple names, record
    cdef dict blank  # A copy of it needs no resizing, and no search for free slots.
    cdef dict last, before_last  # Whoever takes a row still holds the one before it.
    cdef Cells cells
    cdef size_t row, first

    def __cinit__(self, tuple names not None, Cells cells not None, size_t first):
        if <size_t>len(names) != cells.count:
            raise ValueError("a column has no name")
        self.names, self.blank, self.cells, self.first = names, dict.fromkeys(names), cells, first
        self.record = tuple([None, []])

    def __iter__(self):
        return self

    def __next__(self):
        cdef size_t i, row = self.row
        cdef Cell cell
        if row >= self.cells.rows:
            raise StopIteration
        self.row += 1
        fields = self.before_last if self.is_spare(<PyObject*>self.before_last) else PyDict_Copy(self.blank)
        self.before_last, self.last = self.last, fields
        for i in range(self.cells.count):
            load_cell(&cell, self.cells.columns + i, row + self.cells.columns[i].offset)
            PyDict_SetItem(fields, self.names[i], object_of(&cell))
        return refilled(<PyObject*>self.record, self.first + row, fields)

    cdef inline bint is_spare(self, PyObject* fields) noexcept:
        """Whether nobody has kept it, or changed its keys. Refilling it is then faster than making one."""
        cdef Py_ssize_t i = 0, position = 0
        cdef PyObject* name
        if fields == <PyObject*>None or references(fields) > 1 or len(<dict>fields) != len(self.names):
            return False
        while PyDict_Next(<object>fields, &position, &name, NULL):
            if name != <PyObject*>self.names[i]:
                return False
            i += 1
        return True
