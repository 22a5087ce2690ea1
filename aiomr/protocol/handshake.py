"""The first message on every connection, with which different releases detect and refuse each other."""

from aiomr.protocol.messages import Message
from aiomr.version import VERSION

PROTOCOL = 7  # Raise it with any change to a message. Release 0.1.0 compares only this number.


class Hello(Message, frozen=True, tag="Hello"):
    """Sent by both ends. It never changes, so that any two releases can tell each other apart."""

    protocol: int
    version: str


OURS = Hello(PROTOCOL, VERSION)


def mismatch(peer: object, theirs: Hello) -> tuple[str, str] | None:
    """An error's message and hint, if the peer runs another release."""
    if theirs == OURS:
        return None
    return (
        f"{peer} runs aiomr {theirs.version} (protocol {theirs.protocol}), which cannot work with "
        f"{VERSION} (protocol {PROTOCOL}).",
        "Install the same release on every host.",
    )
