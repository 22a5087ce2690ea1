"""The bytes of one field of a TSV row, or of one line."""

from typing import Any

from aiomr.formats.encoding import unencodable
from aiomr.formats.values import normalize, refused, scalar_text, to_json


def encode(text: str, errors: str) -> bytes:
    try:
        return text.encode("utf-8", errors)
    except UnicodeEncodeError as error:
        raise unencodable(error) from None


def tsv_field(value: Any, errors: str) -> bytes:
    """`value` is plain and no tuple."""
    if isinstance(value, str):
        value = encode(value, errors)
    if isinstance(value, bytes):
        return (
            value.replace(b"\\", b"\\\\").replace(b"\t", b"\\t").replace(b"\n", b"\\n").replace(b"\r", b"\\r")
        )
    if value is None:
        return b"\\N"
    if isinstance(value, list | dict):
        return to_json(value)
    if text := scalar_text(value):
        return text.encode()
    raise refused(value, "TSV", "a str, bytes, number, date, tuple, list or dict")


def line(value: Any, errors: str) -> bytes:
    value = normalize(value)
    if isinstance(value, bytes):
        return value
    if (text := value if isinstance(value, str) else scalar_text(value)) is None:
        raise refused(value, "Lines", "each line as a str value (keys are not written), use TSV() for fields")
    return encode(text, errors)
