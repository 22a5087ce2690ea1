"""Write the golden files of the release that is installed: `python -m tests.compatibility.write_golden`.

Run it once for each release, and commit the new folder. The folders of earlier releases never change.
"""

import json
import os
import random
import shutil
import signal
import tempfile
from pathlib import Path

import aiomr as package
from tests.cluster import Cluster, aiomr, wait_until
from tests.compatibility import surface

GOLDEN = Path(__file__).with_name("golden")
TEXT = "the tide came in\nthe tide went out\n"
NOISE = random.Random(0).randbytes(10_000)  # three chunks
COORDINATOR_FLAGS = "--chunk-size", "4KiB", "--dashboard", "127.0.0.1:0", "--worker-timeout", 3


def write(target, directory):
    jobs = shutil.copy(Path(__file__).with_name("golden_jobs.py"), directory / "jobs.py")
    (directory / "tides.txt").write_text(TEXT)
    (directory / "noise").write_bytes(NOISE)
    outputs = {"WordCount": "counts", "OwnClasses": "own", "ImportableClasses": "importable"}
    for job, output in (outputs | {"Tables": "tables", "Folders": "folders"}).items():
        aiomr("submit", f"{jobs}:{job}", "tides.txt", "-o", target / "outputs" / output, cwd=directory)

    with Cluster(directory / "cluster", show_logs=False) as cluster:
        cluster.start_coordinator(*COORDINATOR_FLAGS)
        cluster.start_worker("w0")
        _make_history(cluster, jobs, directory)
        cluster.run("fs", "backup", target / "names.backup")
        described = {
            "python": surface.python_names(),
            "commands": surface.commands(),
            "stats": surface.stats(),
            "json": surface.json_fields(cluster, cluster.json("jobs")[0]["id"]),
        }
        (target / "surface.json").write_text(json.dumps(described, indent=1, sort_keys=True) + "\n")
        _start_unfinished(cluster, jobs)
        for daemon in cluster.coordinator, cluster.workers["w0"]:
            daemon.signal(signal.SIGINT)
            daemon.wait()
    shutil.copytree(
        cluster.directory / "state", target / "state", ignore=shutil.ignore_patterns("lock", "*token")
    )
    shutil.copytree(cluster.work_dir("w0"), target / "w0")


def _make_history(cluster, jobs, directory):
    cluster.run("fs", "put", directory / "tides.txt", "in/")
    cluster.run("fs", "put", directory / "noise", "removed")
    for start in range(0, len(NOISE), 400):  # enough for some to be merged
        cluster.run("fs", "append", "-", "kept/noise", input=NOISE[start : start + 400], text=False)
    cluster.run("fs", "chown", "ann:harbour", "kept/noise")
    cluster.run("fs", "chmod", "640", "kept/noise")
    cluster.run("fs", "rm", "removed")
    cluster.run("submit", f"{jobs}:WordCount", "aiomr://in", "-o", "aiomr://counts", "--profile")
    cluster.run("submit", f"{jobs}:Broken", "aiomr://in", "-o", "aiomr://nothing", expect=1)
    cluster.run("cancel", _start_unfinished(cluster, jobs))


def _start_unfinished(cluster, jobs):
    flags = "-o", "aiomr://counts", "--overwrite", "--detach"
    job_id = cluster.run("submit", f"{jobs}:Unfinished", "aiomr://in", *flags).stdout.strip()
    wait_until(lambda: "reducing" in cluster.run("logs", job_id).stdout, "the reducer to start")
    return job_id


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="golden-") as scratch:
        os.environ.update(AIOMR_HOME=scratch, AIOMR_USER="keeper:staff")
        (folder := GOLDEN / package.__version__).mkdir(parents=True)
        write(folder, Path(scratch))
