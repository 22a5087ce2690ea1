"""A client, a coordinator and three workers that share nothing but the key."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.cli.test_relfreq import bigram_counts, frequencies, parse
from tests.cluster import EXAMPLES, Cluster, aiomr, manifest, read_parts, rows, wait_until, write_job
from tests.namespaces import Network

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Every host has a disk of its own at the same path, so no name tells whether a file is shared."""
    disk = tmp_path_factory.mktemp("disk")
    environment = os.environ | {"AIOMR_HOME": str(disk), "TMPDIR": str(disk), "PWD": str(disk)}
    with (
        Network("client", "head", "a", "b", "c") as network,
        Cluster(tmp_path_factory.mktemp("logs")) as cluster,
    ):

        def on(name):
            return {"prefix": network[name].prefix, "env": environment, "cwd": disk}

        for name, host in network.items():
            host.mount_disk(disk, 200_000_000)
            shutil.copy(Path(os.environ["AIOMR_HOME"], "cluster.pem"), host.path(disk))
            if name != "client":
                host.mount_disk(EXAMPLES, 4096)
        head = network["head"].ip
        cluster.start("coordinator", "--listen", "0.0.0.0", **on("head")).wait_for("Listening")
        for worker in [
            cluster.start("worker", "--connect", head, "--slots", 1, **on(name)) for name in "abc"
        ]:
            worker.wait_for("Joined")

        def run(*arguments, **options):
            return aiomr(*arguments, "--connect", head, **on("client"), **options)

        yield SimpleNamespace(run=run, files=network["client"].path(disk), network=network, on=on, disk=disk)


def test_relative_frequencies(site):
    book = site.files / "book.txt"
    book.write_text((EXAMPLES / "data/harbour.txt").read_text() * 15_000)
    done = site.run("submit", EXAMPLES / "relfreq.py", "book.txt", "-o", "out")
    assert parse(read_parts(site.files / "out")) == frequencies(bigram_counts(book))
    assert len(manifest(site.files / "out")["parts"]) == 3
    assert "cannot see book.txt" in done.stderr
    assert "brought back" in done.stderr
    assert not list(site.files.glob(".*aiomr*"))
    assert not site.network["a"].path(site.disk / "out").exists()


def test_pagerank(site, public_data):
    shutil.copy(public_data / "p2p-Gnutella08-adj.txt", site.files / "graph.txt")
    site.run("submit", EXAMPLES / "pagerank.py", "graph.txt", "-o", "ranks", "--reducers", 2)
    ranks = rows(read_parts(site.files / "ranks"))
    assert (len(ranks), ranks[0][0], round(math.log(float(ranks[0][1])), 5)) == (6301, "367", -6.03734)


@pytest.mark.parametrize("example", ["pmi.py", "join.py", "pagerank.py"])
def test_side_data_several_inputs_and_stdout_give_what_they_give_on_one_machine(site, example):
    assert (
        site.run("submit", EXAMPLES / example).stdout
        == aiomr("submit", EXAMPLES / example, "--inline").stdout
    )


def test_a_file_of_the_same_name_on_the_workers_is_not_mistaken_for_the_clients(site):
    for name, host in site.network.items():
        host.path(site.disk / "words.txt").write_text("right" if name == "client" else "wrong")
    assert site.run("submit", EXAMPLES / "wordcount.py", "words.txt").stdout == "right\t1\n"


def test_a_blocking_runs_result_outlasts_its_client(site):
    script = (
        "import aiomr, sys\n"
        "first = aiomr.run(aiomr.Job(), [(1, (2, 3))], address=sys.argv[1])\n"
        "print(list(aiomr.run(aiomr.Job(), first, address=sys.argv[1])), list(first))"
    )
    options = site.on("client")
    command = [*options.pop("prefix"), sys.executable, "-c", script, site.network["head"].ip]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert (done.stdout, done.stderr) == ("[(1, (2, 3))] [(1, (2, 3))]\n", "")


def test_only_a_job_in_the_store_can_be_detached(site):
    (site.files / "few.txt").write_text("b a b")
    job = "submit", EXAMPLES / "wordcount.py", "--detach"
    site.run("fs", "put", "few.txt", "aiomr://few.txt")
    assert "cannot see few.txt" in site.run(*job, "few.txt", "-o", "aiomr://counts", expect=2).stderr
    assert "cannot see" in site.run(*job, "aiomr://few.txt", "-o", "counts", expect=2).stderr
    site.run("wait", site.run(*job, "aiomr://few.txt", "-o", "aiomr://counts").stdout.strip())
    assert site.run("fs", "cat", "aiomr://counts/part-00000").stdout == "a\t1\nb\t2\n"


def test_what_was_staged_goes_with_its_client(site):
    def chunks():
        work = site.network["a"].path(site.disk / "workers")
        return [
            file for file in work.glob("*/chunks/**/*") if file.is_file() and file.stat().st_size > 1_000_000
        ]

    (site.files / "large.txt").write_text("word\n" * 300_000)
    assert site.run("submit", EXAMPLES / "wordcount.py", "large.txt").stdout == "word\t300000\n"
    wait_until(lambda: not chunks(), "the staged chunks to be deleted")


@pytest.mark.parametrize("cache", ["aiomr://cache", "local-cache"])
def test_a_cache_keeps_the_tasks_of_a_failed_job_and_a_whole_job(site, cache):
    (days := site.files / f"days-{len(cache)}-{cache[0]}").mkdir()
    job = write_job(site.files, "\nclass Add(Job):\n reduce = Sum\n def map(self, _, n): yield 0, int(n)")
    (days / "a").write_text("1\n")
    (days / "b").write_text("two\n")
    site.run("submit", job.name, days.name, "--cache", cache, expect=1)
    (days / "b").write_text("2\n")
    for said in "1 of 2 map tasks came from the cache", "all of it came from the cache":
        done = site.run("submit", job.name, days.name, "--cache", cache)
        assert (done.stdout, said in done.stderr) == ("0\t3\n", True)
    assert f"cannot see {days.name}" not in done.stderr and "input files" not in done.stderr


def test_a_detached_workflow_brings_its_file_and_modules(site):
    shutil.copytree(EXAMPLES, site.files / "examples")
    flow = "submit", "examples/pagerank.py", "-p", "iterations=2"
    assert (
        "Cannot --detach"
        in site.run(*flow, "examples/data/ferries.txt", "--detach", "-o", "aiomr://r", expect=2).stderr
    )
    site.run("fs", "put", "examples/data/ferries.txt", "aiomr://graph")
    site.run("wait", site.run(*flow, "aiomr://graph", "--detach", "-o", "aiomr://ranks").stdout.strip())
    assert site.run("fs", "cat", "aiomr://ranks").stdout == site.run(*flow).stdout
