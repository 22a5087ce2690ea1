import re

import pytest

from tests.cluster import EXAMPLES, aiomr, write_job

JOB = """
    import statistics
    from helper import nap

    class Profiled(Job):
        def map(self, offset, line):
            nap()
            if line == "d" and self.task.attempt == 0 and self.task.worker != "inline":
                raise ValueError("so this attempt's calls do not count")
            return [(statistics.mean([1] * 100_000), 1)] * 2

        def combine(self, key, values):
            return [(key, sum(values))]

        def reduce(self, key, values):
            return [(key, sum(values))]
"""
ROW = re.compile(r" +(\d+)% +([\d.]+) +([\d.]+) +(\d+)  (\S+) \((.*)\)")


@pytest.mark.parametrize("mode", ["--inline", "--local"])
def test_it_merges_the_users_functions_over_the_accepted_attempts(tmp_path, mode):
    (tmp_path / "in").write_text("a\nb\nc\nd\n")
    (tmp_path / "helper.py").write_text("import time\ndef nap():\n    time.sleep(0.05)\n")
    done = aiomr(
        "submit", write_job(tmp_path, JOB), tmp_path / "in", "--split-size", 4, "--profile", "-q", mode
    )
    assert done.stdout == "1\t8\n"
    rows = {row[4]: row for row in ROW.findall(done.stderr)}
    calls = {name: int(row[3]) for name, row in rows.items()}
    assert calls == {"Profiled.map": 4, "nap": 4, "mean": 4, "Profiled.combine": 2, "Profiled.reduce": 1}
    assert rows["nap"][5] == "helper.py:2"
    assert next(iter(rows)) == "Profiled.map"
    assert float(rows["Profiled.map"][1]) >= float(rows["nap"][2]) >= 0.15


def test_it_is_shown_only_when_asked_for_and_also_when_it_is_empty(tmp_path):
    assert "Profile" not in aiomr("submit", EXAMPLES / "wordcount.py", "--inline").stderr
    job = write_job(tmp_path, "\nclass Copy(Job): pass\n")
    assert "None of the job's own functions ran" in aiomr("submit", job, job, "--inline", "--profile").stderr
