"""What the data path accepts, and its errors for data that is too large or damaged."""

from aiomr.errors import AiomrError, DataError

VALUE_FORMAT = 1  # Whatever stores encoded values stores this number with them.

MAX_KEY_SIZE = 1 << 20
MAX_KEY_DEPTH = 32
MAX_VALUE_SIZE = 1 << 30
MAX_TAGGED_DEPTH = 32  # A deeper value is pickled.
MAX_COLUMN_LISTS = 10_000  # Among the Rows of one map task.


class Corrupt(AiomrError):
    """Stored bytes are not those that were written."""


class CorruptRun(Corrupt):
    """A run is damaged or missing. `position` is its index among the runs being merged."""

    def __init__(self, message: str, hint: str = "", position: int = 0) -> None:
        super().__init__(message, hint)
        self.position = position


def key_too_large() -> DataError:
    return DataError(
        f"A key is larger than the limit of {MAX_KEY_SIZE:,} bytes.",
        "Use a digest of it as the key (hashlib.sha256), and carry the data in the value.",
    )


def key_too_deep() -> DataError:
    return DataError(f"A key is nested more than {MAX_KEY_DEPTH} deep.", "Use a flatter tuple.")


def too_many_column_lists() -> DataError:
    return DataError(
        f"One task's Rows have more than {MAX_COLUMN_LISTS:,} different lists of columns.",
        "If the names are data, put them in a column of their own.",
    )


def group_too_large(key: object, limit: int) -> DataError:
    return DataError(
        f"The group of the key {key!r:.80} is too large for reduce_table: it is over {limit:,} bytes.",
        "Raise --memory, shrink the group with a combiner, or use reduce, which streams a key's values.",
    )


def value_too_large() -> DataError:
    return DataError(
        f"A value is larger than the limit of {MAX_VALUE_SIZE:,} bytes.", "Yield it in several pieces."
    )
