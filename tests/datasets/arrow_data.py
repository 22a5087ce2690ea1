"""Random Arrow types and arrays, and a way to compare their values."""

import struct
from decimal import Decimal

import pyarrow as pa

UNITS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
LEAVES = [
    *map(pa.type_for_alias, "null bool int8 int16 int32 int64 uint8 uint16 uint32 uint64".split()),  # noqa: SIM905
    *(
        pa.float16(),
        pa.float32(),
        pa.float64(),
        pa.string(),
        pa.large_string(),
        pa.binary(),
        pa.large_binary(),
    ),
    *(pa.binary(3), pa.date32(), pa.uuid(), pa.json_(), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(
        pa.decimal128(12, 2),
        pa.decimal128(38, 18),
        pa.decimal256(70, 5),
        pa.dictionary(pa.int8(), pa.string()),
    ),
    *(
        pa.timestamp(unit, zone)
        for unit in ("ms", "us", "ns")
        for zone in (None, "UTC", "Europe/Berlin", "-03:30")
    ),
    *map(pa.duration, UNITS),
]


def any_type(draw, depth=0, in_struct=False):
    def field(name):
        kind = any_type(draw, depth + 1, name in "abc")
        return pa.field(name, kind, nullable=kind == pa.null() or draw.random() < 0.8)

    match draw.choice(["leaf"] * (3 + 3 * depth) + ["list", "large", "fixed", "struct", "map"]):
        case "leaf":
            return draw.choice(LEAVES)
        case "struct":
            return pa.struct([field(name) for name in "abc"[: draw.randint(1, 3)]])
        case "map":
            return pa.map_(draw.choice([pa.string(), pa.int16()]), field("value"))
        case "fixed" if not in_struct:  # where pyarrow cannot read it back
            return pa.list_(pa.field("item", draw.choice([pa.float32(), pa.int8(), pa.timestamp("ns")])), 2)
        case kind:
            return (pa.list_ if kind == "list" else pa.large_list)(field("item"))


def any_array(draw, kind, count, nullable=True):
    """Built from raw numbers and buffers, so that it owes nothing to any conversion of Python's objects."""
    null_share = draw.choice([0, 0, 0.3, 0.9]) if nullable else 0
    mask = pa.array([draw.random() < null_share for _ in range(count)], pa.bool_())
    if pa.types.is_struct(kind):
        children = [any_array(draw, field.type, count, field.nullable) for field in kind]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=mask)
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(
            any_array(draw, kind.value_type, 2 * count), type=kind, mask=mask
        )
    if pa.types.is_nested(kind):
        offsets = [0]
        for is_null in mask.to_pylist():
            offsets.append(offsets[-1] + (0 if is_null else draw.randrange(3)))
        if pa.types.is_map(kind):
            keys = any_array(draw, kind.key_type, offsets[-1], nullable=False)
            items = any_array(draw, kind.item_type, offsets[-1], kind.item_field.nullable)
            return pa.MapArray.from_arrays(offsets, keys, items, type=kind, mask=mask)
        items = any_array(draw, kind.value_type, offsets[-1], kind.value_field.nullable)
        lists = pa.ListArray if pa.types.is_list(kind) else pa.LargeListArray
        return lists.from_arrays(offsets, items, type=kind, mask=mask)
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, any_array(draw, kind.storage_type, count, nullable))
    raw = [None if is_null else any_value(draw, kind) for is_null in mask.to_pylist()]
    if pa.types.is_temporal(kind) or pa.types.is_float16(kind):
        return pa.array(raw, pa.type_for_alias(f"int{kind.bit_width}")).view(kind)
    return pa.array(raw, kind)


def any_value(draw, kind):
    def between(low, high):
        return draw.choice([low, high, draw.randint(low, high), draw.randint(max(low, -9), 9)])

    if pa.types.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) * pa.types.is_signed_integer(kind)
        return between(low, low + 2**kind.bit_width - 1)
    if pa.types.is_float16(kind):
        return between(0, 0x7C00)
    if pa.types.is_floating(kind):
        number = struct.unpack("f" if kind.bit_width == 32 else "d", draw.randbytes(kind.bit_width // 8))[0]
        return draw.choice([1.0, -0.0, float("inf"), number if number == number else 0.0])
    if pa.types.is_decimal(kind):
        return Decimal(f"{between(1 - 10**kind.precision, 10**kind.precision - 1)}e-{kind.scale}")
    if pa.types.is_time(kind):
        return between(0, 86400 * UNITS[kind.unit] - 1)
    if pa.types.is_date(kind):
        return between(-719162, 2932896)
    if pa.types.is_temporal(kind):
        limit = min(2**63 - 1, 6 * 10**10 * UNITS[kind.unit])
        limit -= 86400 * UNITS[kind.unit] * bool(getattr(kind, "tz", None))  # or pandas could not show it
        return between(-limit, limit)
    if kind == pa.binary(3) or kind == pa.binary(16):
        return draw.randbytes(kind.byte_width)
    choices = {"null": [None], "bool": [True, False], "binary": [b"", b"\xff\0"], "large_binary": [b"\x80"]}
    return draw.choice(choices.get(str(kind), ["", "a", "é漢😀"]))


def raw(scalar):
    """Plain numbers in plain lists, since Arrow's own equality looks at how dictionaries are laid out."""
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StructScalar):
        return list(map(raw, scalar.values()))
    if pa.types.is_nested(scalar.type):
        return list(map(raw, scalar.values))
    return scalar.value if pa.types.is_temporal(scalar.type) else repr(scalar.as_py())
