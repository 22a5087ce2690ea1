"""Keys and values to try, and the order of keys, defined without any encoding."""

import math
from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta, timezone

from hypothesis import strategies as st

EDGES = [0, 1, 127, 128, 255, 256, 2**31, 2**52, 2**53, 2**55, 2**62, 2**63, 2**64, 2**1023, 2**1100]
ints = st.one_of(
    st.integers(-3, 3),
    st.integers(),
    st.builds(
        lambda n, d, s: s * (n + d), st.sampled_from(EDGES), st.integers(-1, 1), st.sampled_from([1, -1])
    ),
)
floats = st.one_of(
    st.floats(), ints.filter(lambda n: abs(n) < 2**1023).map(float), st.integers(-9, 9).map(lambda n: n / 4)
)
texts = st.one_of(st.text("\0\1a\x7f\x80é\ud800\udfff\uffff😀", max_size=4), st.text("ab", max_size=40))
blobs = st.lists(st.sampled_from([0, 1, 2, 97, 254, 255]), max_size=5).map(bytes)
zones = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30)), timezone(timedelta(hours=-8))])
aware = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=zones)
atoms = st.one_of(st.none(), st.booleans(), ints, floats, texts, blobs, st.dates(), st.datetimes(), aware)
keys = st.recursive(atoms, lambda inner: st.lists(inner, max_size=4).map(tuple), max_leaves=6)


def _containers(inner):
    names = st.one_of(ints, texts, st.tuples(ints, texts))
    dicts = st.dictionaries(names, inner, max_size=3)
    lists = st.lists(inner, max_size=4)
    sets = st.sets(st.integers(0, 7), max_size=3)
    tallies = dicts.map(lambda d: defaultdict(int, d))
    return st.one_of(lists, lists.map(tuple), dicts, dicts.map(Counter), tallies, sets, sets.map(frozenset))


values = st.recursive(atoms, _containers, max_leaves=8)


def rank(key):
    """Sorts as the documented order of keys says, and is equal just when two keys are one."""
    if key is None:
        return (0,)
    if isinstance(key, int | float):
        return (2,) if isinstance(key, float) and math.isnan(key) else (1, key)
    if isinstance(key, datetime):
        return (5 if key.tzinfo else 4, key)
    if isinstance(key, tuple):
        return (8, tuple(map(rank, key)))
    return ({date: 3, bytes: 6, str: 7}[type(key)], key)


def comes_back_as(key):
    if isinstance(key, tuple):
        return tuple(map(comes_back_as, key))
    if isinstance(key, datetime):
        return (key.astimezone(UTC) if key.tzinfo else key).replace(fold=0)
    return key


def expected_groups(pairs):
    groups = {}
    for key, value in pairs:
        groups.setdefault(rank(key), (comes_back_as(key), []))[1].append(value)
    return [groups[r] for r in sorted(groups)]
