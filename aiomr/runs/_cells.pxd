# A cell is one field of one row, as it lies in an Arrow array or an encoded value, with no Python object.

cimport cython
from cpython.list cimport PyList_GET_ITEM
from cpython.object cimport PyObject

from aiomr.runs._bytes cimport i64, load32, load64, store32, swap32, u8

cdef enum CellKind:
    NULL_CELL, BOOL_CELL, INT_CELL, FLOAT_CELL, DATE_CELL, DATETIME_CELL, STR_CELL, BYTES_CELL, OBJECT_CELL

cdef struct Cell:
    CellKind kind
    i64 number  # An int, a float's bits, days or microseconds since 1970, or the size of `data`.
    const u8* data  # UTF-8, bytes, or a borrowed object.

cdef struct Column:
    CellKind kind
    bint is_large  # Whether its offsets have 64 bits.
    size_t offset
    const u8* validity  # NULL if there are no nulls.
    const u8* values  # Or offsets, or a list.
    const u8* data


cdef object object_of(const Cell* cell)


@cython.final
cdef class Cells:
    cdef size_t count, rows
    cdef Column* columns
    cdef Cell* cells
    cdef list owners

    cdef inline const Cell* row(self, size_t row) noexcept:
        """The row's cells, which last until the next call."""
        cdef size_t i
        for i in range(self.count):
            load_cell(self.cells + i, self.columns + i, row + self.columns[i].offset)
        return self.cells


cdef inline void load_cell(Cell* cell, const Column* column, size_t at) noexcept:
    cdef i64 start
    cell.kind = column.kind
    if column.validity != NULL and not column.validity[at >> 3] >> (at & 7) & 1:
        cell.kind = NULL_CELL
    elif column.kind == INT_CELL or column.kind == FLOAT_CELL or column.kind == DATETIME_CELL:
        cell.number = load64(column.values + 8 * at)
    elif column.kind == STR_CELL or column.kind == BYTES_CELL:
        if column.is_large:
            start = load64(column.values + 8 * at)
            cell.number = load64(column.values + 8 * at + 8) - start
        else:
            start = load32(column.values + 4 * at)
            cell.number = load32(column.values + 4 * at + 4) - start
        cell.data = column.data + start
    elif column.kind == DATE_CELL:
        cell.number = <int>load32(column.values + 4 * at)
    elif column.kind == BOOL_CELL:
        cell.number = column.values[at >> 3] >> (at & 7) & 1
    elif column.kind == OBJECT_CELL:
        cell.data = <u8*>PyList_GET_ITEM(<object><PyObject*>column.values, at)


# Between Arrow's counts and the layout of dates in keys and values. The years are 1 to 9999. Days are counted
# from 1 March of the year 0, so that a leap day ends its year, and 400 years have 146,097 of them.

cdef enum:
    DAYS_TO_1970 = 719468
    DAY = 86400

@cython.cdivision(True)
cdef inline void store_days(u8* p, i64 days) noexcept:
    cdef i64 era = (days + DAYS_TO_1970) // 146097, of_era = (days + DAYS_TO_1970) % 146097
    cdef i64 year = (of_era - of_era // 1460 + of_era // 36524 - of_era // 146096) // 365
    cdef i64 of_year = of_era - (365 * year + year // 4 - year // 100), month = (5 * of_year + 2) // 153
    cdef i64 day = of_year - (153 * month + 2) // 5 + 1
    store32(p, swap32((400 * era + year + (month >= 10)) << 16 | ((month + 2) % 12 + 1) << 8 | day))

@cython.cdivision(True)
cdef inline i64 days_of(i64 year, i64 month, i64 day) noexcept:
    year -= month <= 2
    day += (153 * ((month + 9) % 12) + 2) // 5 - 1
    return 365 * year + year // 4 - year // 100 + year // 400 + day - DAYS_TO_1970

cdef inline i64 load_days(const u8* p) noexcept:
    return days_of(p[0] << 8 | p[1], p[2], p[3])

@cython.cdivision(True)
cdef inline void store_microseconds(u8* p, i64 microseconds) noexcept:
    microseconds += <i64>DAYS_TO_1970 * DAY * 1000000
    cdef i64 seconds = microseconds // 1000000
    store_days(p, seconds // DAY - DAYS_TO_1970)
    p[4], p[5], p[6] = seconds % DAY // 3600, seconds % 3600 // 60, seconds % 60
    store32(p + 7, swap32(microseconds % 1000000))

cdef inline i64 load_microseconds(const u8* p) noexcept:
    return (load_days(p) * DAY + p[4] * 3600 + p[5] * 60 + p[6]) * 1000000 + swap32(load32(p + 7))
