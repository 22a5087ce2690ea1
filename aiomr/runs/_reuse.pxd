"""Refills an object that nobody has kept, as zip does, which is faster than making another."""

from cpython.ref cimport Py_DECREF, Py_INCREF, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_SET_ITEM
from cpython.version cimport PY_VERSION_HEX

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(PyObject*)


cdef inline tuple refilled(PyObject* pair, object key, object value):
    """`pair` is a tuple of two that the caller holds once. From 3.14 a tuple caches its hash."""
    if references(pair) > 1 or PY_VERSION_HEX >= 0x030E0000:
        return key, value
    replace(<tuple>pair, 0, key)
    replace(<tuple>pair, 1, value)
    return <tuple>pair


cdef inline void replace(tuple pair, int index, object item) noexcept:
    cdef PyObject* old = PyTuple_GET_ITEM(pair, index)
    Py_INCREF(item)
    PyTuple_SET_ITEM(pair, index, item)
    Py_DECREF(<object>old)
