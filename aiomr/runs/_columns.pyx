# cython: auto_pickle=False, boundscheck=False, wraparound=False
"""Gathers pairs and encoded records in Arrow's buffers. `columns.py` is the definition.

A column holds cells for as long as they are of one kind, and otherwise objects.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize, PyBytes_GET_SIZE
from cpython.datetime cimport PyDate_CheckExact, PyDateTime_CheckExact, datetime_fold, datetime_tzinfo
from cpython.datetime cimport import_datetime
from cpython.dict cimport PyDict_GetItem, PyDict_Next
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject
from libc.string cimport memchr, memcpy, memset

from aiomr.runs._bytes cimport *
from aiomr.runs._keys cimport END, read_key_cell
from aiomr.runs._values cimport names_at, read_cell

from aiomr.runs import column_names
from aiomr.runs.columns import Buffers

import_datetime()

cdef object ROWS = column_names.ROWS
cdef tuple KIND_NAMES = (None, "bool", "int", "float", "date", "datetime", "str", "bytes")


@cython.final
cdef class ColumnBuilder:
    def __dealloc__(self):
        release(&self.values)
        release(&self.nulls)
        release(&self.text)

    cdef int add_irregular(self, size_t row, const Cell* cell) except -1:
        """A null is only added when something comes after it."""
        if cell.kind == NULL_CELL:
            return 0
        if cell.kind == OBJECT_CELL or self.kind not in (NULL_CELL, cell.kind):
            self.use_objects()
        self.pad(row)
        if self.kind != OBJECT_CELL:
            self.kind = cell.kind
            return self.add(row, cell)
        self.objects.append(object_of(cell))
        self.count += 1
        return 0

    cdef int pad(self, size_t rows) except -1:
        cdef size_t missing = rows - self.count, unmarked = self.count - self.nulls.size
        if rows < self.count:
            raise ValueError("a row has a column twice")
        if self.kind == OBJECT_CELL:
            self.objects += [None] * <Py_ssize_t>missing
        elif missing:
            memset(extend(&self.nulls, unmarked), 0, unmarked)
            memset(extend(&self.nulls, missing), 1, missing)
            while self.values.size < 8 * rows:
                store64(extend(&self.values, 8), self.text.size)
            self.null_count += missing
        self.count = rows
        return 0

    cdef int use_objects(self) except -1:
        cdef size_t row, start = 0
        cdef Cell cell
        if self.kind == OBJECT_CELL:
            return 0
        self.objects = []
        for row in range(self.count):
            cell = Cell(self.kind, load64(self.values.data + 8 * row), NULL)
            if self.kind >= STR_CELL:
                cell.data, cell.number = self.text.data + start, cell.number - start
                start += cell.number
            self.objects.append(None if row < self.nulls.size and self.nulls.data[row] else object_of(&cell))
        self.kind = OBJECT_CELL
        return 0

    cdef object finish(self, size_t rows):
        cdef size_t row
        if self.kind == NULL_CELL or (self.kind == STR_CELL and has_surrogate(&self.text)):
            self.use_objects()
        self.pad(rows)
        if self.kind == OBJECT_CELL:
            return self.objects
        buffers = [None]
        if self.null_count:
            buffers[0] = filled(255, (rows + 7) // 8)
            for row in range(self.nulls.size):
                PyBytes_AS_STRING(buffers[0])[row >> 3] ^= self.nulls.data[row] << (row & 7)
        if self.kind == BOOL_CELL:
            buffers.append(filled(0, (rows + 7) // 8))
            for row in range(rows):
                PyBytes_AS_STRING(buffers[1])[row >> 3] |= self.values.data[8 * row] << (row & 7)
        elif self.kind == DATE_CELL:
            buffers.append(filled(0, 4 * rows))
            for row in range(rows):
                memcpy(PyBytes_AS_STRING(buffers[1]) + 4 * row, self.values.data + 8 * row, 4)
        elif self.kind >= STR_CELL:
            buffers += PyBytes_FromStringAndSize(NULL, 8 * rows + 8), to_bytes(self.text.data, self.text.size)
            store64(<u8*>PyBytes_AS_STRING(buffers[1]), 0)
            memcpy(PyBytes_AS_STRING(buffers[1]) + 8, self.values.data, 8 * rows)
        else:
            buffers.append(to_bytes(self.values.data, 8 * rows))
        return Buffers(KIND_NAMES[self.kind], self.null_count, buffers)


cdef bytes filled(int byte, size_t size):
    data = PyBytes_FromStringAndSize(NULL, size)
    memset(PyBytes_AS_STRING(data), byte, size)
    return data


cdef bint has_surrogate(const Bytes* text) noexcept:
    cdef const u8* at = text.data
    while text.size and (at := <const u8*>memchr(at, 0xED, text.data + text.size - at)) != NULL:
        at += 1
        if at < text.data + text.size and at[0] >= 0xA0:
            return True
    return False


cdef inline bint is_scalar(object field) noexcept:
    """Whether it is one field of a key or a tuple, as it is."""
    cls = type(field)
    return cls is int or cls is str or cls is float or cls is bool or cls is bytes or PyDate_CheckExact(field)


cdef inline bint has_fields(object fields, list columns) noexcept:
    if fields is None:
        return True
    if type(fields) is not tuple:
        return len(columns) == 1 and (is_scalar(fields) or PyDateTime_CheckExact(fields))
    for field in <tuple>fields:
        if not (is_scalar(field) or field is None or PyDateTime_CheckExact(field)):
            return False
    return len(<tuple>fields) == len(columns)


cdef inline object cell_of(object field, Cell* cell):
    """Returns what must be kept alive for the cell."""
    cdef int overflow
    cdef u8 date[DATETIME_SIZE]
    cell[0] = Cell(OBJECT_CELL, 0, <u8*><PyObject*>field)
    if type(field) is int:
        cell.number = PyLong_AsLongLongAndOverflow(field, &overflow)
        cell.kind = OBJECT_CELL if overflow else INT_CELL
    elif type(field) is str and PyUnicode_IS_COMPACT_ASCII(field):
        cell[0] = Cell(STR_CELL, PyUnicode_GET_LENGTH(field), <u8*>PyUnicode_DATA(field))
    elif type(field) is float:
        cell[0] = Cell(FLOAT_CELL, as_bits(PyFloat_AS_DOUBLE(field)), NULL)
    elif field is None or type(field) is bool:
        cell[0] = Cell(NULL_CELL if field is None else BOOL_CELL, field is True, NULL)
    elif type(field) is str or type(field) is bytes:
        data = field.encode("utf-8", "surrogatepass") if type(field) is str else field
        cell[0] = Cell(STR_CELL if type(field) is str else BYTES_CELL, PyBytes_GET_SIZE(data), <u8*>data)
        return data
    elif PyDate_CheckExact(field):
        store_date(date, field)
        cell[0] = Cell(DATE_CELL, load_days(date), NULL)
    elif PyDateTime_CheckExact(field) and datetime_tzinfo(field) is None and not datetime_fold(field):
        store_datetime(date, field)
        cell[0] = Cell(DATETIME_CELL, load_microseconds(date), NULL)


@cython.final
cdef class Plan:
    """Where the fields of the records that have one id go."""


@cython.final
cdef class Columns:
    def __init__(self, maker, keeps_keys=False):
        self.maker, self.columns, self.plans = maker, {}, {}
        self.keys = ColumnBuilder() if keeps_keys else None

    def __dealloc__(self):
        release(&self.scratch)
        release(&self.found)

    @property
    def size(self):
        return self.measure()

    @property
    def names(self):
        return self.only_names

    @names.setter
    def names(self, names):
        self.only_names, self.only_id = names, int.from_bytes(names.id, "little") if names else 0

    def take(self, pairs, size_t rows, size_t size):
        for pair in pairs:
            key, value = pair
            if key is ROWS:
                return value
            self.add(None, key, value)
            if self.rows >= rows or self.is_over(size):
                return None
        return StopIteration

    def finish(self):
        rows, columns = self.rows, self.columns
        keys = [] if self.keys is None else self.keys.finish(rows)
        self.columns, self.plans, self.keys = {}, {}, None if self.keys is None else ColumnBuilder()
        self.plan = self.earlier_plan = self.key_columns = self.value_columns = self.entry_columns = None
        self.rows = self.text = self.captured = self.maker.captured_size = 0
        return rows, {name: (<ColumnBuilder>columns.pop(name)).finish(rows) for name in list(columns)}, keys

    cdef ColumnBuilder column(self, object name):
        if name not in self.columns:
            self.columns[name] = ColumnBuilder()
        return self.columns[name]

    cdef int add_object(self, ColumnBuilder column, object field) except -1:
        cdef Cell cell
        owner = cell_of(field, &cell)
        if cell.kind == OBJECT_CELL:
            field = self.maker.captured(field)
            owner, self.captured = cell_of(field, &cell), self.maker.captured_size
        return self.add_cell(column, &cell)

    cpdef add(self, object names, object key, object value):
        cdef Cell cell
        if names is not None or not self.add_familiar(key, value):
            row = self.maker.row_of(key, value, names)
            for name, field in (<dict>row).items():
                owner = cell_of(field, &cell)
                self.add_cell(self.column(name), &cell)
            self.captured = self.maker.captured_size
            if names is None:
                key_names, value_names, entries = self.maker.accepted(value)
                self.key_columns = None if key_names is None else [self.column(name) for name in key_names]
                self.value_columns = [self.column(name) for name in value_names]
                if entries is not None:
                    self.entry_columns = self.entry_columns or {}
                    self.entry_columns.update({name: self.column(name) for name in entries})
                    for name in key_names or ():
                        self.entry_columns.pop(name, None)
        if self.keys is not None:
            owner = cell_of(key, &cell)
            self.keys.add(self.rows, &cell)
        self.rows += 1

    cdef bint add_familiar(self, object key, object value) except -1:
        """Add a pair that is like those before it, and needs no question to `maker`. Otherwise do nothing."""
        cdef Py_ssize_t i, position = 0
        cdef PyObject* name
        cdef PyObject* field
        cdef PyObject* column
        if self.value_columns is None or not (self.key_columns is None or has_fields(key, self.key_columns)):
            return False
        if type(value) is dict and self.entry_columns is not None:
            self.found.size = 0
            while PyDict_Next(value, &position, &name, NULL):
                if type(<object>name) is not str:
                    return False
                if (column := PyDict_GetItem(self.entry_columns, <object>name)) == NULL:
                    return False
                store64(extend(&self.found, 8), <size_t>column)
            i = position = 0
            while <size_t>i < self.found.size and PyDict_Next(value, &position, NULL, &field):
                self.add_object(<ColumnBuilder><PyObject*><size_t>load64(self.found.data + i), <object>field)
                i += 8
        elif not has_fields(value, self.value_columns):
            return False
        else:
            self.add_fields(value, self.value_columns)
        if self.key_columns is not None:
            self.add_fields(key, self.key_columns)
        return True

    cdef int add_fields(self, object fields, list columns) except -1:
        cdef Py_ssize_t i
        if type(fields) is tuple:
            for i in range(len(<tuple>fields)):
                self.add_object(<ColumnBuilder>columns[i], (<tuple>fields)[i])
        elif fields is not None:
            self.add_object(<ColumnBuilder>columns[0], fields)
        return 0

    cdef Plan plan_for(self, const u8* id, object classes):
        cdef Plan plan = self.plans.get(load64(id))
        if plan is not None:
            return plan
        names = names_at(id, classes)
        self.plans[load64(id)] = plan = Plan()
        plan.id, plan.key_is_tuple = load64(id), type(names.key) is tuple
        plan.value_is_tuple = type(names.value) is tuple
        if names.value is not None:
            unused = {name: self.column(name) for name in names.columns}
            plan.key_columns = [unused.pop(name, None) for name in names.key_columns]
            plan.value_columns = [unused.pop(name, None) for name in names.value_columns]
        return plan

    cdef bint add_key(self, const u8* id, Cursor key, Cursor marks, object classes) except -1:
        """Begin a row, which a value must end. False, with nothing added, if a part of it has no names."""
        if self.plan is None or self.plan.id != load64(id):
            self.plan, self.earlier_plan = self.earlier_plan, self.plan  # A join alternates between two.
            if self.plan is None or self.plan.id != load64(id):
                self.plan = self.plan_for(id, classes)
        if self.plan.value_columns is None or (not self.plan.key_columns and key.end - key.at > 1):
            return False
        self.add_key_fields(self.plan.key_columns, self.plan.key_is_tuple, key, marks)
        return True

    cdef int add_key_fields(self, list columns, bint is_tuple, Cursor key, Cursor marks) except -1:
        cdef Cell cell
        take(&key, is_tuple)
        for column in columns:
            if is_tuple and key.at < key.end and key.at[0] == END:  # The key of a group has fewer fields.
                break
            field = read_key_cell(&key, &marks, &cell, &self.scratch)
            if column is not None and cell.kind == OBJECT_CELL:
                self.add_object(<ColumnBuilder>column, field)
            elif column is not None:
                self.add_cell(<ColumnBuilder>column, &cell)
        return 0

    cdef int add_value(self, Cursor value, object classes) except -1:
        cdef Cell cell
        take(&value, 9)
        take_varint(&value)
        for column in self.plan.value_columns:
            field = read_cell(&value, &cell, classes)
            if column is not None and cell.kind == OBJECT_CELL:
                self.add_object(<ColumnBuilder>column, field)
            elif column is not None:
                self.add_cell(<ColumnBuilder>column, &cell)
        self.rows += 1
        return 0

    cdef int add_sorted_value(self, Cursor value, Cursor marks) except -1:
        self.add_key_fields(self.plan.value_columns, self.plan.value_is_tuple, value, marks)
        self.rows += 1
        return 0
