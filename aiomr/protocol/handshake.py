"""The first message on every connection."""

import aiomr
from aiomr.protocol.messages import Message

PROTOCOL = 1


class Hello(Message, frozen=True):
    """Sent by both ends. It never changes, so that any two releases can tell each other apart."""

    protocol: int
    version: str


OURS = Hello(PROTOCOL, aiomr.__version__)


def mismatch(peer: object, theirs: Hello) -> tuple[str, str] | None:
    """A message and a hint, if the two cannot work together."""
    if theirs.protocol == PROTOCOL:
        return None
    return (
        f"{peer} runs aiomr {theirs.version}, which cannot work with {OURS.version}.",
        "Install the same release on every host.",
    )
