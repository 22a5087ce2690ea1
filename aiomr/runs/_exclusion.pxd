# One caller at a time. Any Python call may let another thread run, or come back into the same object, so an
# object that holds raw pointers across such calls must keep both out. `exclusion.py` is the definition.
#
# The GIL makes each test and assignment here atomic, so entering costs almost nothing.

from cpython.pystate cimport PyThreadState, PyThreadState_Get

ctypedef PyThreadState* Owner  # The thread that is inside, or NULL.


cdef inline int await_turn(Owner* owner) except -1:
    """Afterwards nobody is inside, until the caller's next Python call."""
    return wait_for_owner(owner) if owner[0] != NULL else 0

cdef inline int enter(Owner* owner) except -1:
    await_turn(owner)
    owner[0] = PyThreadState_Get()
    return 0

cdef inline void leave(Owner* owner) noexcept:
    owner[0] = NULL

cdef inline int wait_for_owner(Owner* owner) except -1:
    from time import sleep

    from aiomr.runs.exclusion import reentered

    if owner[0] == PyThreadState_Get():
        raise reentered()
    while owner[0] != NULL:
        sleep(0.0002)
    return 0
