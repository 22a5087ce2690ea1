"""Times whole processes."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

AIOMR = Path(sys.executable).with_name("aiomr")
REPEATED_UNDER = 15  # seconds. A slower engine is timed once, since noise cannot change its place.

# Namespaces in which there is only loopback, and no process outlives the command.
_ISOLATED = [
    "unshare",
    *["--map-root-user"] * bool(os.geteuid()),
    "--net",
    "--pid",
    "--mount-proc",
    "--kill-child",
]
_ISOLATED += "sh", "-c", 'ip link set lo up && "$@"', "sh"
_FOR_PEERS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DAFT_PROGRESS_BAR": "0",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONPATH": str(Path(__file__).with_name("modern")),  # for Spark's and Ray's workers
    "RAY_DATA_PARQUET_FOOTER_NUM_ACTORS": "1",  # by default, each read starts eight processes
    "RAY_USAGE_STATS_ENABLED": "0",
    "SPARK_LOCAL_IP": "127.0.0.1",
}


def timed(command, output, **options):
    shutil.rmtree(output, ignore_errors=True)
    os.sync()  # so that no run pays for the writes of the one before
    began = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr[-3000:]}")
    return time.perf_counter() - began


def take_turns(name, commands, runs, output, is_right):
    """Each engine's median time. They take turns, so that a slow spell of the machine hits all."""
    times = {engine: [] for engine in commands}
    for engine in list(commands) * runs:
        if max(times[engine], default=0) < REPEATED_UNDER:
            with tempfile.TemporaryDirectory() as work:
                places = dict.fromkeys(["TMPDIR", "RAY_TMPDIR", "SPARK_LOCAL_DIRS"], work)
                variables = os.environ | places | ({} if engine.startswith("aiomr") else _FOR_PEERS)
                times[engine].append(timed([*_ISOLATED, *commands[engine]], output, env=variables, cwd=work))
            if len(times[engine]) == 1 and not is_right(engine):
                sys.exit(f"On {name}, {engine} disagrees with the engines before it.")
    medians = {engine: median(seconds) for engine, seconds in times.items()}
    for engine, seconds in medians.items():
        ratio = f"{seconds / medians['aiomr']:6.2f} times aiomr's" if "aiomr" in medians else ""
        print(f"{name:20} {engine:13} {seconds:6.2f} s {ratio}", flush=True)
    return medians
