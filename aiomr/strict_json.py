"""JSON that every parser accepts, for the files and reports that other programs read."""

import json


def dumps(value: object) -> str:
    """Indented JSON. NaN and the infinities, which a counter can hold but JSON cannot, become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)
