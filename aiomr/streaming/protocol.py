"""Lines to pairs and back. The twin of `_protocol.pyx`. A block is whole lines, each ending in LF."""

from collections.abc import Iterator


def split_lines(block: bytes, separator: bytes, fields: int) -> list[tuple[bytes, bytes]]:
    """Each line, cut at the separator after so many fields. A line with too few is all key."""
    pairs = []
    for line in block.split(b"\n")[:-1]:
        parts = line.split(separator, fields)
        pairs.append((separator.join(parts[:fields]), b"".join(parts[fields:])))
    return pairs


def rejoin_lines(block: bytes, separator: bytes, fields: int, joiner: bytes) -> bytes:
    """The lines with `joiner` between key and value, even where the value is empty."""
    return b"".join(key + joiner + value + b"\n" for key, value in split_lines(block, separator, fields))


def add_lines(block: bytearray, key: bytes, joiner: bytes, values: Iterator[bytes], limit: int) -> bool:
    """Append a line for each value. True if it stopped because the block had reached the limit."""
    for value in values:
        block += key + joiner + value + b"\n"
        if len(block) >= limit:
            return True
    return False


def java_hash(data: bytes, state: int) -> int:
    """Java's usual hash, over signed bytes, without the sign bit that partitioners drop."""
    for byte in memoryview(data).cast("b"):
        state = (31 * state + byte) % 2**31
    return state
