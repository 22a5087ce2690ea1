cimport cython

from aiomr.runs._bytes cimport Bytes, Cursor, extend, load64, put, store64, u8, u64
from aiomr.runs._cells cimport *

cdef enum:
    CELL_SIZE = 16


@cython.final
cdef class ColumnBuilder:
    cdef CellKind kind  # Of all its values. With a mixture it is OBJECT_CELL, and they are in `objects`.
    cdef size_t count, null_count
    cdef Bytes values  # Eight bytes a row: a number, or where its text ends.
    cdef Bytes nulls  # A byte a row, as far as the last null.
    cdef Bytes text
    cdef list objects

    cdef inline int add(self, size_t row, const Cell* cell) except -1:
        if cell.kind != self.kind or self.count != row or cell.kind == NULL_CELL or cell.kind == OBJECT_CELL:
            return self.add_irregular(row, cell)
        if cell.kind >= STR_CELL:
            put(&self.text, cell.data, cell.number)
        store64(extend(&self.values, 8), self.text.size if cell.kind >= STR_CELL else cell.number)
        self.count += 1
        return 0

    cdef int add_irregular(self, size_t row, const Cell* cell) except -1
    cdef int pad(self, size_t rows) except -1
    cdef int use_objects(self) except -1
    cdef object finish(self, size_t rows)


@cython.final
cdef class Plan:
    cdef u64 id
    cdef list key_columns, value_columns  # With None for a column that is there twice. None if it is plain.
    cdef bint key_is_tuple, value_is_tuple


@cython.final
cdef class Columns:
    cdef readonly size_t rows
    cdef object maker, only_names
    cdef u64 only_id
    cdef dict columns, plans
    cdef ColumnBuilder keys
    cdef size_t text, captured
    cdef Plan plan, earlier_plan
    # What `maker` has accepted of plain pairs: the columns of a key, of a tuple, and of a dict's entries.
    cdef list key_columns, value_columns
    cdef dict entry_columns
    cdef Bytes scratch, found

    cdef inline size_t measure(self) noexcept:
        return CELL_SIZE * self.rows * (len(self.columns) + 1) + self.text + self.captured

    cdef inline bint is_over(self, size_t size) noexcept:
        return self.measure() > size

    cdef inline bint takes(self, const u8* id) noexcept:
        return id != NULL and self.only_names is not None and load64(id) == self.only_id

    cdef inline int add_cell(self, ColumnBuilder column, const Cell* cell) except -1:
        if cell.kind == STR_CELL or cell.kind == BYTES_CELL:
            self.text += cell.number
        return column.add(self.rows, cell)

    cdef ColumnBuilder column(self, object name)
    cdef int add_object(self, ColumnBuilder column, object field) except -1
    cdef bint add_familiar(self, object key, object value) except -1
    cpdef add(self, object names, object key, object value)
    cdef int add_fields(self, object fields, list columns) except -1
    cdef Plan plan_for(self, const u8* id, object classes)
    cdef bint add_key(self, const u8* id, Cursor key, Cursor marks, object classes) except -1
    cdef int add_key_fields(self, list columns, bint is_tuple, Cursor key, Cursor marks) except -1
    cdef int add_value(self, Cursor value, object classes) except -1
    cdef int add_sorted_value(self, Cursor value, Cursor marks) except -1
