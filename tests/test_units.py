import pytest

from aiomr import UsageError
from aiomr.units import format_size, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("64MB", 64_000_000), ("1GiB", 2**30), ("4096", 4096), (7, 7), ("1.5 kb", 1500), ("2m", 2_000_000)],
)
def test_sizes_as_people_write_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-1", "MB", "1,000", "1e9", "9" * 400])
def test_anything_else_is_refused(text):
    with pytest.raises(UsageError, match="is not a size"):
        parse_size(text)


@pytest.mark.parametrize(
    ("size", "text"), [(0, "0 B"), (999, "999 B"), (999_600, "1 MB"), (12_345_678, "12.3 MB")]
)
def test_sizes_are_shown_in_three_figures(size, text):
    assert format_size(size) == text
