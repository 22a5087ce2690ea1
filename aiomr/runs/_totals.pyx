# cython: auto_pickle=False
"""Plans how to fold the fields of encoded tuples and rows. The folds in `folds.py` are the definition."""

cimport cython

from aiomr.runs._values cimport names_at

from aiomr.folds import Fields, Max, Min, Sum, field_folds

cdef dict KINDS = {Sum: SUM, Min: MIN, Max: MAX}


@cython.final
cdef class Folder:
    """`fold` may be any combiner. Only the four folds have a `kind`."""

    def __init__(self, fold, classes):
        self.fold, self.classes = fold, classes
        self.kind = FIELDS if isinstance(fold, Fields) else NO_FOLD
        if any(fold is known for known in KINDS):
            self.kind = KINDS[fold]
        self.tuple_plan = plan_of(field_folds(fold, len(fold._folds) if self.kind == FIELDS else MAX_FIELDS))

    cdef int plan_row(self, const u8* id) except -1:
        names = names_at(id, self.classes)
        if type(names.value) is not tuple:
            self.row_plan = plan_of([self.fold])
        else:
            fields = names.value if names.is_dict else len(names.value)
            self.row_plan = plan_of(field_folds(self.fold, fields))
        self.row_id = load64(id)
        return 0


cdef bytes plan_of(folds):
    return bytes([KINDS[fold] for fold in folds]) if folds and KINDS.keys() >= set(folds) else b""
