"""A job means the same in a task process as it does inline, be it in a job file, a script or a notebook."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from jupyter_client.manager import start_new_kernel

from tests.cluster import aiomr, write_job

pytestmark = pytest.mark.slow

HELPERS = """
from decimal import Decimal
from pathlib import Path
MISSING = object()
RATE = 1
PRICE = Decimal(1)
STOPWORDS = set()
HANDLERS = {}
HOME = Path(__file__)
_units = None
class Limits:
    depth = 1
def is_missing(value): return value is MISSING
def handles(name): return lambda function: HANDLERS.setdefault(name, function)
def configure(units):
    global _units
    _units = units
RULES = {"upper": str.upper}
RATES = dict(vat=20)
PLACES = {"own": Path(__file__)}
class Registry:
    def __init__(self): self.items = [len]
    def add(self, function): self.items.append(function)
plugins = Registry()
def gross(): return 100 + RATES["vat"]
def rule(function): RULES[function.__name__] = function
def describe(): return RATE, PRICE, sorted(STOPWORDS), _units
"""

CENTS = """
import decimal, os
decimal.getcontext().prec = 3
os.environ["MODE"] = "test"
def third(): return decimal.Decimal(1) / 3
"""

# The value is shown as `map` sees it, and again after the shuffle.
JOB = """
import aiomr
class Probe(aiomr.Job):
    def map(self, key, line):
        value = {expression}
        yield repr(value), value
    def reduce(self, shown, values):
        yield "same" if shown == repr(next(values)) else "changed by the shuffle", shown
"""
BOTH_WAYS = """
for place in {{"address": {address!r}}}, {{"inline": True}}:
    print(*dict(aiomr.run(Probe(), [(0, 0)], **place))["same"].splitlines())
"""


class Case(NamedTuple):
    title: str
    source: str
    value: str


def corpus(name):
    text = (Path(__file__).parent / "corpus" / name).read_text()
    found = re.findall(r"^## (.*)\n((?s:.*?))^>>> (.*)\n(.*)", text, re.MULTILINE)
    assert len(found) == text.count("\n## ")
    return [Case(title, top + JOB.format(expression=probe), value) for title, top, probe, value in found]


CASES = corpus("definitions.txt") + corpus("settings.txt")
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.title)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, shared_cluster):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INHERITED", "yes")
    Path("helpers.py").write_text(HELPERS)
    Path("cents.py").write_text(CENTS)


@each_case
def test_in_a_job_file(case, shared_cluster):
    Path("job.py").write_text(case.source + "Probe.output_format = aiomr.JSONLines(keys=False)")
    for place in ["--inline"], ["--connect", shared_cluster.address]:
        done = aiomr("submit", "job.py", "-", *place, input="x\n")
        assert eval(done.stdout) == case.value


@each_case
def test_in_a_script(case, shared_cluster):
    Path("script.py").write_text(case.source + BOTH_WAYS.format(address=shared_cluster.address))
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == [case.value] * 2, done.stderr


def test_in_a_notebook(tmp_path, monkeypatch, shared_cluster):
    """One session, in which each case is defined in one cell and run in the next."""
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager, kernel = start_new_kernel(startup_timeout=120, cwd=tmp_path)

    def run(cell):
        messages = []
        reply = kernel.execute_interactive(cell, output_hook=messages.append, timeout=120)["content"]
        assert reply["status"] == "ok", (cell, reply["evalue"])
        return "".join(m["content"]["text"] for m in messages if m["content"].get("name") == "stdout")

    try:
        for case in CASES:
            if "outside notebooks" not in case.title:  # where `aiomr.run` has a thread of its own
                run(case.source)
                assert run(BOTH_WAYS.format(address=shared_cluster.address)).splitlines() == [case.value] * 2
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_a_child_that_is_not_forked_finds_the_jobs_functions(shared_cluster, tmp_path, method):
    source = f"""
        import multiprocessing
        POWER = 2
        def square(x): return x ** POWER
        class J(Job):
            def map(self, offset, line):
                with multiprocessing.get_context({method!r}).Pool(1) as pool:
                    yield line, pool.map(square, [3])[0]
        """
    for place in ["--inline"], ["--connect", shared_cluster.address]:
        assert aiomr("submit", write_job(tmp_path, source), "-", *place, input="x\n").stdout == "x\t9\n"


@pytest.mark.parametrize("place", ["--inline", "--local"])
def test_the_jobs_log_lines_are_shown_and_the_engines_are_not(tmp_path, place):
    source = """
        import logging
        logging.basicConfig(level=logging.INFO, format="%(name)s says %(message)s")
        class J(Job):
            def map(self, offset, line):
                logging.getLogger("mine").info(line)
        """
    done = aiomr("submit", write_job(tmp_path, source), "-", place, "-q", input="hello\n")
    assert [line.split("] ")[-1] for line in done.stderr.splitlines()] == ["mine says hello"]


def test_a_distribution_on_the_import_path_is_not_shipped_as_local_code(shared_cluster, tmp_path):
    """It is laid out as by `pip --target`, with a file beside the package that shipping would leave out."""
    target = tmp_path / "target"
    files = {
        "tides/__init__.py": "import pathlib\nTABLE = pathlib.Path(__file__).parents[1] / 'tides.libs/table'",
        "tides.libs/table": "ebb",
        "tides-1.dist-info/RECORD": "tides/__init__.py,,\ntides.libs/table,,\n",
    }
    for name, text in files.items():
        (target / name).parent.mkdir(parents=True)
        (target / name).write_text(text)
    source = """
        import tides
        class J(Job):
            def map(self, offset, line):
                yield line, tides.TABLE.read_text()
        """
    environment = os.environ | {"PYTHONPATH": str(target)}
    job = write_job(tmp_path, source)
    assert shared_cluster.run("submit", job, "-", input="x\n", env=environment).stdout == "x\tebb\n"


def test_a_local_modules_own_values_are_computed_on_the_worker(shared_cluster, tmp_path):
    source = """
        import helpers
        class J(Job):
            def map(self, offset, line):
                yield str(helpers.HOME), str(helpers.PLACES["own"])
        """
    printed = shared_cluster.run("submit", write_job(tmp_path, source), "-", input="x\n").stdout
    assert printed.count("/bundle/modules/helpers.py") == 2


def test_an_edit_to_a_module_that_is_already_imported_reaches_the_workers(shared_cluster):
    script = f"""if True:
        import aiomr, os, pathlib
        (file := pathlib.Path("rates.py")).write_text("VAT = 1\\nZONES = {{'old': 1}}")
        os.utime(file, (0, 0))
        import rates
        file.write_text("VAT = 22\\nZONES = {{'new': 1}}")
        class J(aiomr.Job):
            def map(self, key, value):
                yield rates.VAT, list(rates.ZONES)
        print(*aiomr.run(J(), [(0, 0)], address={shared_cluster.address!r}))
        """
    Path("script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert done.stdout == "(22, ['new'])\n", done.stderr


def test_check_notices_what_a_call_has_changed_in_an_installed_package(tmp_path):
    source = """
        import mimetypes
        mimetypes.add_type("text/tide", ".tide")
        class J(Job):
            def map(self, offset, line):
                yield line, mimetypes.guess_type(line)[0]
        """
    error = aiomr("check", write_job(tmp_path, source), "-", input="a.tide\n", expect=1).stderr
    assert "With 1 split: 'text/tide'" in error and "With a real task process: None" in error


@pytest.mark.parametrize("main", ["", "async def main(client, inputs): return await client.run(J(), inputs)"])
def test_check_passes_only_what_the_jobs_format_can_write(tmp_path, main):
    source = f"""
        class J(Job):
            def map(self, offset, line):
                yield line, object
        {main}
        """
    error = aiomr("check", write_job(tmp_path, source), "-", input="x\n", expect=1).stderr
    assert "type" in error and "TSV" in error
