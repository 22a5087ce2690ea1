"""Values of classes that are stored by value, and what must hold of them on another version of Python.

python -m tests.formats.own_classes {write,check WRITER}    works on standard output or input
"""

import dataclasses
import enum
import io
import sys
import typing

from aiomr import DataError, Records
from aiomr.version import THIS_PYTHON


def pairs():
    @dataclasses.dataclass(order=True, frozen=True)
    class Boat:
        name: str
        tons: float = 1.0
        log: list = dataclasses.field(default_factory=list, repr=False, compare=False)

        @property
        def label(self):
            return f"{self.name.upper()} ({self.tons} t)"

    @dataclasses.dataclass(slots=True)
    class Buoy:
        depth: int

    class Berth(typing.NamedTuple):
        pier: int
        side: str = "north"

    class Tide(enum.Enum):
        EBB = 1

    class Logbook:
        def __init__(self, *entries):
            super().__init__()
            self.entries = list(entries)

    knots = 2
    return {
        "boats": [Boat("Tern", 4.0), Boat("Petrel", 12.5, ["fog"])],
        "buoy": Buoy(7),
        "berth": Berth(3),
        "tide": Tide.EBB,
        "logbook": Logbook("fog", Berth(4, "south")),
        "speed": lambda hours: [knots * hour for hour in hours if hour],
    }.items()


def written(pairs):
    Records().write(file := io.BytesIO(), pairs)
    return file.getvalue()


def read(data):
    return dict(Records().read(io.BytesIO(data), 0, len(data)))


def check(values, writer):
    tern, petrel = values["boats"]
    assert repr(petrel).endswith("Boat(name='Petrel', tons=12.5)") and petrel.log == ["fog"]
    assert petrel < tern and len({petrel, tern, tern}) == 2
    assert repr(values["buoy"]).endswith("Buoy(depth=7)")
    assert repr(values["berth"]._replace(pier=5)) == "Berth(pier=5, side='north')"
    assert (values["tide"].name, values["tide"].value) == ("EBB", 1)
    assert values["logbook"].entries == ["fog", (4, "south")]
    for call in lambda: tern.label, lambda: values["speed"]([1]):
        try:
            call()
        except DataError as error:
            assert writer in error.message and f"on Python {THIS_PYTHON}" in error.message
        else:
            raise AssertionError("another Python's code was run")


if __name__ == "__main__":
    if sys.argv[1] == "write":
        sys.stdout.buffer.write(written(pairs()))
    else:
        check(read(sys.stdin.buffer.read()), sys.argv[2])
