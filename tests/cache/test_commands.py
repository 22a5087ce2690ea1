"""The cache from the command line, where each run is another process."""

import json
import os
import time

from aiomr.storage import StorageContext
from aiomr.submit.cache.maintenance import prune
from tests.cache.helpers import entries, with_seed, write_days
from tests.cluster import aiomr, write_job

SESSIONS = """
import dataclasses, enum
import helper

IGNORED = {"all", "none", "some", frozenset({"a", "b", "c"})}

class Kind(enum.Enum):
    DAY = 1
    WORD = 2

@dataclasses.dataclass(frozen=True)
class Visit:
    kind: Kind
    tags: frozenset = frozenset({"x", "y", "z"})

class Sessions(Job):
    least: int = 1

    def map(self, offset, line):
        for word in helper.words(line):
            if word not in IGNORED and word not in {"p", "q", "r"}:
                yield word, Visit(Kind.DAY if word.startswith("day") else Kind.WORD)

    def reduce(self, word, visits):
        yield word, self.summary(list(visits))

    def summary(self, visits):
        return sum(visit == Visit(Kind.WORD) for visit in visits)
"""


def test_what_changed_is_said_and_what_does_not_matter_is_not(tmp_path):
    write_days(tmp_path, [1, 2])
    job, helper = write_job(tmp_path, SESSIONS), tmp_path / "helper.py"
    helper.write_text("def words(line):\n    return line.split()\n")

    def edit(file, old, new):
        assert old in file.read_text()
        file.write_text(file.read_text().replace(old, new))

    def said(*flags, seed):
        environment = with_seed(seed) | {"AIOMR_CACHE": ".cache"}
        done = aiomr("submit", job, "in", "--slots", 1, *flags, cwd=tmp_path, env=environment)
        return done.stderr.splitlines()[1].removeprefix("Sessions: "), done.stdout

    assert said(seed=1)[0] == "nothing came from the cache (it has no earlier run there)."
    edit(job, "class Kind", "# A comment.\n\n\nclass Kind")
    edit(helper, "def words", "# Another.\ndef words")
    assert said(seed=2)[0] == "all of it came from the cache."
    write_days(tmp_path, [3])
    sentence, printed = said(seed=3)
    assert (sentence, "w0\t4\n" in printed) == (
        "2 of 3 map tasks came from the cache (new: in/03.txt).",
        True,
    )
    edit(job, "return sum(", "return 100 + sum(")
    sentence, printed = said(seed=4)
    assert sentence == "3 of 3 map tasks came from the cache (changed: the code of summary)."
    assert "w0\t104\n" in printed
    assert said("-p", "least=2", seed=5)[0] == "nothing came from the cache (changed: the parameter least)."
    edit(helper, "split()", "upper().split()")
    assert said(seed=6)[0] == "nothing came from the cache (changed: the module helper.py)."


BUGGY = """
class Buggy(Job):
    scale: int = 1
    reduce = Sum

    def map(self, offset, line):
        yield "v1", self.scale / ("day3" not in line)
"""


def test_trust_waives_only_the_code_and_only_for_that_run(tmp_path):
    write_days(tmp_path, [1, 2, 3])

    said = []

    def submit(*flags, expect=0):
        done = aiomr("submit", job, "in", "--inline", "--cache", "c", *flags, cwd=tmp_path, expect=expect)
        said.append(done.stderr)
        return done.stdout

    job = write_job(tmp_path, BUGGY)
    submit(expect=1)
    job = write_job(tmp_path, BUGGY.replace("v1", "v2").replace('("day3" not in line)', "1"))
    assert submit("--trust-cache") == "v1\t13.0\nv2\t8.0\n"
    assert submit("--trust-cache", "-p", "scale=2") == "v2\t42.0\n"
    assert submit() == "v2\t21.0\n"
    assert "(trusted despite a change to: the code of map)" in said[1]
    assert "(the last run trusted older code)" in said[3]


def test_what_a_module_computes_as_it_is_imported_counts(tmp_path):
    write_days(tmp_path, [1])
    (tmp_path / "helper.py").write_text("import os\nRATE = open('rate').read()\nUNIT = os.environ['UNIT']")
    job = write_job(
        tmp_path, "\nimport helper\nclass Uses(Job):\n def map(self, k, v): yield helper.RATE, helper.UNIT"
    )
    for rate, unit, why in ("1", "m", "no earlier run"), ("2", "m", "helper.RATE"), ("2", "s", "helper.UNIT"):
        (tmp_path / "rate").write_text(rate)
        done = aiomr("submit", job, "in", "--cache", "c", cwd=tmp_path, env=os.environ | {"UNIT": unit})
        assert (done.stdout[:3], why in done.stderr) == (f"{rate}\t{unit}", True)


def test_a_module_that_is_imported_by_a_call_counts(tmp_path):
    write_days(tmp_path, [1])
    (tmp_path / "outer.py").write_text("import importlib\ndef f(): return importlib.import_module('inner').V")
    job = write_job(tmp_path, "\nclass Uses(Job):\n def map(self, k, v): yield 0, __import__('outer').f()")
    for value in 1, 22:
        (tmp_path / "inner.py").write_text(f"V = {value}")
        assert aiomr("submit", job, "in", "--cache", "c", cwd=tmp_path).stdout.startswith(f"0\t{value}\n")


def test_another_version_of_a_package_is_a_change(tmp_path):
    write_days(tmp_path, [1])
    job = write_job(
        tmp_path, "\nclass Uses(Job):\n    def map(self, k, v):\n        import tool\n        yield 0, tool.V"
    )
    (site := tmp_path / "site-packages").mkdir()
    info = site / "the_tool-0.dist-info"
    info.mkdir()
    (info / "RECORD").write_text("tool.py,,\n")
    for version in 1, 2:
        (site / "tool.py").write_text(f"V = {version}" + " " * version)
        info = info.rename(site / f"the_tool-{version}.dist-info")
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = aiomr("submit", job, "in", "--inline", "--cache", "c", cwd=tmp_path, env=environment)
        assert done.stdout.startswith(f"0\t{version}\n")
    assert "(changed: the package tool)" in done.stderr


def test_ls_and_prune_go_by_last_use_and_touch_only_the_caches_own_files(tmp_path):
    days, cache = write_days(tmp_path, [1, 2]), tmp_path / "cache"
    job = write_job(tmp_path, "\nclass Old(Job): pass\nclass Used(Job): pass")
    for name in "Used", "Old":
        aiomr("submit", f"{job}:{name}", days, "--inline", "--cache", cache)
    between = time.time()
    aiomr("submit", f"{job}:Used", days, "--inline", "--cache", cache)
    listed = json.loads(aiomr("cache", "ls", cache, "--json").stdout)
    assert [(row["job"], row["tasks"], row["last_used"] > between) for row in listed] == [
        ("Old", 2, False),
        ("Used", 2, True),
    ]
    assert listed[0]["size"] == sum(file.stat().st_size for file in (cache / "Old").iterdir())
    assert aiomr("cache", "prune", cache).stdout.startswith("Removed 0 tasks (0 B). That leaves 4 tasks")
    prune(str(cache), StorageContext(), between + 100, 100, None)
    assert [path.name for path in cache.iterdir()] == ["Used"]
    (cache / "Used/notes.task").write_text("mine")
    aiomr("cache", "prune", cache, "--max-size", 1)
    assert entries(cache) == list((cache / "Used").iterdir()) == [cache / "Used/notes.task"]
    assert "not a length of time" in aiomr("cache", "prune", cache, "--older-than", 30, expect=2).stderr
    assert "There is no cache" in aiomr("cache", "ls", tmp_path / "none", expect=2).stderr


def test_what_old_bytecode_gave_inline_is_not_kept_for_the_new_source(tmp_path):
    write_days(tmp_path, [1])
    job = write_job(tmp_path, "\nimport helper\nclass Uses(Job):\n def map(self, k, v): yield 0, helper.f()")
    printed = []
    for value, place in (1, "--inline"), (2, "--inline"), (2, "--local"):
        (tmp_path / "helper.py").write_text(f"def f(): return {value}")
        os.utime(tmp_path / "helper.py", (10**9, 10**9))
        printed.append(aiomr("submit", job, "in", place, "--cache", "c", cwd=tmp_path).stdout[2])
    assert printed == ["1", "1", "2"]


def test_a_job_that_looks_up_its_globals_by_name_is_reused(tmp_path):
    write_days(tmp_path, [1])
    source = (
        "\nclass Unit: name = 'm'\nclass Uses(Job):\n def map(self, k, v): yield 0, globals()['Unit'].name"
    )
    for said in "nothing came", "all of it came":
        assert said in aiomr("submit", write_job(tmp_path, source), "in", "--cache", "c", cwd=tmp_path).stderr
