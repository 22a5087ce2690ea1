"""Jobs that name their packages, and workers that lack some."""

import os
import re
import time

import pytest

import aiomr as api
from aiomr import Job, UsageError
from aiomr.packages import expiry, installer
from aiomr.packages.environments import uv_path
from tests.cluster import aiomr, read_parts, wait_until, write_job
from tests.packages.conftest import write_wheel

USES_GADGET = """
import os, pathlib, subprocess, sys, time
import gadget

class Uses(Job):
    meet: str = ""

    def map(self, offset, line):
        if self.meet:
            pathlib.Path(self.meet, gadget.VERSION).touch()
            while len(os.listdir(self.meet)) < 2:
                time.sleep(0.01)
        data = pathlib.Path(sys.prefix, "share/gadget.txt").read_text()
        yield gadget.VERSION, subprocess.check_output("gadget-tool", text=True).strip() + " " + data
"""
BACKEND = """
import pathlib, shutil

def build_wheel(directory, *_, **__):
    pathlib.Path("stamp").touch()  # as a backend that writes the version into the source does
    return pathlib.Path(shutil.copy("gadget-3.0-py3-none-any.whl", directory)).name
"""
WORKFLOW = """
async def main(client, inputs):
    return await client.run(Uses(), inputs)
"""


def script(directory, dependencies, source=USES_GADGET, name="job.py"):
    path = write_job(directory, source, name)
    path.write_text(f"# /// script\n# dependencies = {dependencies!r}\n# ///\n{path.read_text()}")
    (directory / "in").write_text("line\n")
    return path


def without_registry(**variables):
    return {"env": {name: value for name, value in os.environ.items() if name != "UV_FIND_LINKS"} | variables}


@pytest.mark.parametrize("place", ["--local", "--inline"])
def test_a_block_is_enough_though_the_client_lacks_the_package(tmp_path, place):
    job = script(tmp_path, ["aiomr", "gadget<2"])
    assert aiomr("submit", job, tmp_path / "in", place).stdout == "1.0\ttool 1.0 data\n"
    again = aiomr("submit", job, tmp_path / "in", place, **without_registry())
    assert (again.stdout, "Building" in again.stderr) == ("1.0\ttool 1.0 data\n", False)
    aiomr("check", job, tmp_path / "in")


def test_conflicting_versions_run_at_once_on_a_worker_with_no_registry(cluster, tmp_path):
    cluster.start_coordinator()
    cluster.start_worker("w", slots=2, **without_registry())
    (meet := tmp_path / "meet").mkdir()
    (tmp_path / "new.txt").write_bytes(b"\xef\xbb\xbf# ours\r\n-r more.txt\r\n")
    (tmp_path / "more.txt").write_text("Gadget >= 2 \\\n  # the new one\n")
    common = tmp_path / "in", "-p", f"meet={meet}", "--no-speculation"
    old = cluster.submit_in_background(script(tmp_path, ["gadget==1.0"]), *common)
    plain = write_job(tmp_path, USES_GADGET, "plain.py")
    new = cluster.submit_in_background(plain, *common, "--requirements", tmp_path / "new.txt")
    assert [job.wait().stdout for job in (old, new)] == ["1.0\ttool 1.0 data\n", "2.0\ttool 2.0 data\n"]
    assert "Warning" not in old.log + new.log


def test_a_detached_workflow_has_them_on_a_worker_that_joins_later(cluster, tmp_path):
    cluster.start_coordinator()
    first = cluster.start_worker("first")
    (meet := tmp_path / "meet").mkdir()
    job = script(tmp_path, ["gadget"], USES_GADGET + WORKFLOW.replace("Uses()", f"Uses(meet={str(meet)!r})"))
    id = cluster.run("submit", job, tmp_path / "in", "-o", tmp_path / "out", "--detach").stdout.strip()
    wait_until(lambda: os.listdir(meet), "its step")
    first.kill()
    (meet / "go").touch()
    cluster.start_worker("later", **without_registry())
    cluster.run("wait", id)
    assert read_parts(tmp_path / "out") == "2.0\ttool 2.0 data\n"


class Late(Job):
    def map(self, key, value):
        import gadget

        yield key, gadget.VERSION


def test_from_python_and_with_a_cache(tmp_path, shared_cluster):
    for address, version in (None, "1.0"), (None, "2.0"), (shared_cluster.address, "1.0"):
        options = {"address": address, "requirements": [f"gadget=={version}"], "cache": tmp_path / "cache"}
        assert list(api.run(Late(), [(0, 0)], **options | {"cache": False} if address else options)) == [
            (0, version)
        ]
    with pytest.raises(UsageError, match="an inline job runs in it"):
        api.run(Late(), [(0, 0)], inline=True, requirements=["gadget"])


@pytest.mark.parametrize("line", ["./wheels/gadget-3.0-py3-none-any.whl", "-f wheels\ngadget", "./project"])
def test_a_local_package_that_changes_under_one_version_is_never_stale(tmp_path, shared_cluster, line):
    (wheels := tmp_path / "wheels").mkdir()
    (project := tmp_path / "project").mkdir()
    settings = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]'
    (project / "pyproject.toml").write_text(settings)
    (project / "backend.py").write_text(BACKEND)
    (tmp_path / "needs.txt").write_text(line)
    (tmp_path / "in").write_text("line")
    job = write_job(tmp_path, "\nimport gadget\nclass Uses(Job):\n def map(self, k, v): yield 0, gadget.TAG")
    for tag in "py3-none-any", "py2.py3-none-any":
        for place in wheels, project:
            write_wheel(place, "gadget", "3.0", tag=tag).rename(place / "gadget-3.0-py3-none-any.whl")
        done = shared_cluster.run("submit", job, "in", "--requirements=needs.txt", "--cache=c", cwd=tmp_path)
        assert done.stdout == f"0\t{tag}\n"


@pytest.mark.parametrize(
    ("block", "said"),
    [
        ('dependencies = ["gadget>5"]', "gadget>5"),
        ('dependencies = ["cloudpickle<2"]', "aiomr itself needs cloudpickle"),
        ('dependancies = ["gadget"]', "says dependancies for"),
        ('dependencies = ["gadget"', "block of .* is not valid"),
        ('dependencies = "gadget"', "not a list"),
        ('requires-python = "<3"', "requires Python <3"),
    ],
)
def test_what_cannot_be_built_is_refused_with_the_reason(tmp_path, block, said):
    (job := tmp_path / "job.py").write_text(f"# /// script\n# {block}\n# ///\n")
    assert re.search(said, aiomr("submit", job, expect=2).stderr)


def test_a_python_that_has_enough_needs_no_uv(tmp_path):
    job = script(tmp_path, ["aiomr[parquet]", "numpy"], "\nclass Plain(Job): pass")
    done = aiomr("submit", job, tmp_path / "in", **without_registry(AIOMR_HOME=str(tmp_path / "home")))
    assert (done.stdout, (tmp_path / "home/environments").exists()) == ("0\tline\n", False)


def test_a_failed_build_on_the_workers_fails_the_job_with_what_uv_said(cluster, tmp_path):
    cluster.start_coordinator()
    cluster.start_worker("w", **without_registry(UV_LINK_MODE="sideways"))
    said = cluster.run("submit", script(tmp_path, ["gadget"]), tmp_path / "in", expect=1).stderr
    assert "Building its environment failed" in said and "sideways" in said


def site_with(directory, registry, version):
    wheels = {file.name: file for file in registry.iterdir() if file.name.startswith(f"gadget-{version}")}
    installer.install_wheels(uv_path(), directory, wheels)
    return installer.site_in(directory)


def test_workers_are_compared_and_one_that_cannot_load_the_job_gets_no_task(cluster, tmp_path, registry):
    old, new = (site_with(tmp_path / version, registry, version) for version in ("1.0", "2.0"))
    cluster.start_coordinator()
    cluster.start_worker("bare")
    source = "\nimport gadget\nclass Uses(Job):\n def map(self, k, v): yield v, gadget.VERSION"
    job, options = write_job(tmp_path, source), without_registry(PYTHONPATH=str(new)) | {"input": "a\nb\n"}
    said = cluster.run("submit", job, "-", expect=2, **options).stderr
    assert "No worker can load Uses: gadget 2.0 is missing on bare." in said
    flow = write_job(tmp_path, f"{source}\nasync def main(client, inputs): print('began')", "flow.py")
    assert re.search(
        "gadget 2.0 is missing on bare.*began", cluster.run("submit", flow, **options).stderr, re.S
    )

    lazy = write_job(
        tmp_path, "\nclass Uses(Job):\n def map(self, k, v):\n  import gadget\n  yield v, 0", "lazy.py"
    )
    said = cluster.run("submit", lazy, "-", "--skip-bad-records", 5, expect=1, **options).stderr
    assert "bare has no module gadget" in said

    cluster.start_worker("old", **without_registry(PYTHONPATH=str(old)))
    done = cluster.run("submit", job, "-", "--split-size", 2, **options)
    assert done.stdout == "a\t1.0\nb\t1.0\n"
    assert "this machine has gadget 2.0, but there is gadget 1.0 on old" in done.stderr
    assert "gadget 2.0 is missing on bare" in done.stderr


def test_a_job_waits_for_its_workers(cluster, tmp_path):
    cluster.start_coordinator()
    cluster.start_worker("first")
    job = script(tmp_path, [], "\nclass Plain(Job): pass")
    submit = cluster.submit_in_background(job, tmp_path / "in", "--min-workers", 2)
    submit.wait_for("Waiting for 2 workers, with 1 so far")
    assert cluster.json("jobs") == []
    cluster.start_worker("second")
    assert submit.wait().stdout == "0\tline\n"
    assert (
        "would not run on a cluster" in aiomr("submit", job, "--local", "--min-workers", 2, expect=2).stderr
    )


def test_only_what_has_long_been_unused_is_removed(tmp_path):
    parent, long_ago = tmp_path / "kept", time.time() - (expiry.UNUSED_DAYS + 1) * 86400
    locks = {name: expiry.claim(parent / name, os.mkdir) for name in ("unused", "held", "used again", "new")}
    for name in "old wheel", "used wheel":
        (parent / name).touch()
    for file in parent.rglob("*"):
        if "new" not in file.parts[-2:]:
            os.utime(file, (long_ago, long_ago))
    for name in "unused", "used again", "new":
        locks[name].close()
    expiry.claim(parent / "used again", pytest.fail).close()
    assert expiry.is_kept(parent / "used wheel")
    expiry.remove_unused(parent)
    assert sorted(os.listdir(parent)) == ["held", "new", "used again", "used wheel"]
    locks["held"].close()
