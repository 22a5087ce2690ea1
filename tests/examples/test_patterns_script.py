import re
import subprocess
import sys

from tests.cluster import ROOT


def test_it_shows_what_local_aggregation_saves():
    arguments = "--integers", "5000", "--words", "1000", "--repeats", "1"
    done = subprocess.run(
        [sys.executable, ROOT / "scripts/patterns", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    counts = {
        name: (emitted, shuffled)
        for name, emitted, shuffled in re.findall(r"\| (\w+).* s \| (\S+) \| (\S+) \|", done.stdout)
    }
    assert [counts[name] for name in ("V1", "V3", "V4")] == [
        ("5,000", "5,000"),
        ("5,000", "100"),
        ("100", "100"),
    ]
    assert (counts["Pairs"][0], counts["Stripes"][0]) == ("3,400", "1,000")
