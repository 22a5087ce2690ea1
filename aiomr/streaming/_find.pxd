"""The search for a separator, which both compiled modules need."""

from cpython.bytes cimport PyBytes_AS_STRING
from libc.string cimport memchr, memcmp


cdef inline const char* find(const char* at, const char* end, bytes separator) noexcept:
    cdef const char* wanted = PyBytes_AS_STRING(separator)
    cdef Py_ssize_t size = len(separator)
    while end - at >= size:
        at = <const char*>memchr(at, wanted[0], end - at - size + 1)
        if at == NULL or size == 1 or memcmp(at, wanted, size) == 0:
            return at
        at += 1
    return NULL
