"""No finding on the sound examples."""

import pytest

from tests.examples.table import SOUND, Example

pytestmark = pytest.mark.slow

READ_TEXT = ("wordcount", "cooccur", "relfreq", "sort", "inverted_index", "pmi")


def summary(cluster, tmp_path, example, *inputs):
    text = cluster.run("submit", *example.arguments, *inputs, "-o", tmp_path / "out").stderr
    assert "finished in" in text
    return text


@pytest.mark.parametrize("example", SOUND, ids=str)
def test_on_their_samples(shared_cluster, tmp_path, example):
    assert "Diagnosis" not in summary(shared_cluster, tmp_path, example)


@pytest.mark.parametrize(
    "example", [e for e in SOUND if e.target.startswith(READ_TEXT) and not e.parameters], ids=str
)
def test_on_shakespeare(shared_cluster, tmp_path, shakespeare, example):
    assert "Diagnosis" not in summary(shared_cluster, tmp_path, example, shakespeare)


def test_in_mapper_combining_with_no_room_deserves_one(shared_cluster, tmp_path, shakespeare):
    starved = Example("wordcount_inmapper.py", ("limit=3",))
    assert "A combiner could cut" in summary(shared_cluster, tmp_path, starved, shakespeare)
