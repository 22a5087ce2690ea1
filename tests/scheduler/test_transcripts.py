"""With AIOMR_REWRITE_TRANSCRIPTS=1 the replies are written into the files, to be read as a diff."""

import os
from pathlib import Path

import pytest

from tests.scheduler.transcript import play

TRANSCRIPTS = sorted(Path(__file__).with_name("transcripts").glob("*.txt"))


@pytest.mark.parametrize("path", TRANSCRIPTS, ids=lambda path: path.stem)
def test_transcript(path):
    expected = path.read_text().splitlines()
    actual = list(play(expected))
    if os.environ.get("AIOMR_REWRITE_TRANSCRIPTS"):
        path.write_text("\n".join(actual) + "\n")
    assert actual == expected
