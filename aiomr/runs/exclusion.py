"""One caller at a time, for objects that user code can reach. This is the twin of `_exclusion.pxd`."""

import threading

from aiomr.errors import DataError


class Exclusion:
    """A lock for which other threads wait. The thread that holds it gets an error in place of a deadlock."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held = False

    def __enter__(self) -> None:
        self._lock.acquire()
        if self._held:
            self._lock.release()
            raise reentered()
        self._held = True

    def __exit__(self, *_: object) -> None:
        self._held = False
        self._lock.release()


def reentered() -> DataError:
    return DataError(
        "aiomr was called from code that it was running in the middle of a record, such as a __setstate__.",
        "Read a key's values only in the hook that received them, or in threads that the hook waits for.",
    )
