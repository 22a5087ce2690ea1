"""The messages about packages: which a worker has, and the wheels of a job's environment."""

from typing import Annotated

from msgspec import Meta, Struct

from aiomr.protocol.messages import Message

WheelId = Annotated[str, Meta(pattern=r"^[0-9a-f]{32}\Z")]  # safe in a file name


class Wheel(Struct, frozen=True):
    id: WheelId  # stands for its contents
    name: Annotated[str, Meta(pattern=r"^\w[^/]*\.whl\Z")]


class Environment(Struct, frozen=True):
    """What a bundle says of the packages that its tasks need."""

    packages: list[str]  # each with its version
    wheels: dict[str, list[Wheel]]  # by platform; the coordinator has their files


class FindModules(Message, frozen=True):
    """Sent to a worker, and answered with ModulesFound."""

    modules: list[str]
    other_directories: list[bytes]  # that the job adds to the import path


class ModulesFound(Message, frozen=True):
    versions: list[str | None]  # None if it is missing, and empty if its version is unknown


class OfferWheels(Message, frozen=True):
    """Answered with WheelsWanted."""

    ids: list[WheelId]


class WheelsWanted(Message, frozen=True):
    ids: list[WheelId]


class PutWheel(Message, frozen=True):
    """Followed by the file, and answered with Done."""

    id: WheelId
    size: int


class FetchWheel(Message, frozen=True):
    """Answered with a Payload."""

    id: WheelId
