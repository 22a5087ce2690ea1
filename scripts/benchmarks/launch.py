"""How long `aiomr up` takes on three SSH hosts, and what a job's environment adds once it has been built."""

import statistics
import time
from collections import defaultdict

from tests.launch.machines import NODES, install_for_user, machines, start_sshd
from tests.launch.user import User, assert_answer
from tests.servers import wheelhouse

BLOCK = '# /// script\n# dependencies = ["numpy"]\n# ///\n'


def measure(runs, scratch):
    """Each run has new hosts, and a client that has packed nothing yet."""
    times = defaultdict(list)
    for run in range(runs):
        (directory := scratch / str(run)).mkdir()
        with_numpy, without = (
            install_for_user(directory / "user", "numpy"),
            install_for_user(directory / "plain"),
        )
        with machines(directory) as (_, site):
            start_sshd(directory, site)
            _run(User(site, with_numpy, directory / "work"), User(site, without, directory / "work"), times)
    for name, seconds in times.items():
        print(f"{name:48}{statistics.median(seconds):6.2f} s")


def _run(user, user_without_numpy, times):
    def timed(name, who, *arguments):
        began = time.perf_counter()
        done = who.run(*arguments, UV_FIND_LINKS=wheelhouse.install())
        times[name].append(time.perf_counter() - began)
        if arguments[0] == "submit":
            assert_answer(done.stdout)

    (user.directory / "block.py").write_text(BLOCK + (user.directory / "job.py").read_text())
    timed("up, the first time", user, "up", *NODES)
    timed("up, with the workers running", user, "up", *NODES)
    timed("down", user, "down")
    timed("up, after down", user, "up", *NODES)
    user.run("submit", "job.py", "numbers", "--split-size", 200)
    timed("a job, with NumPy installed", user, "submit", "job.py", "numbers", "--split-size", 200)
    user.run("down")
    user_without_numpy.run("up", *NODES)
    for name in "a job that builds its environment", "a job whose environment has been built":
        timed(name, user_without_numpy, "submit", "block.py", "numbers", "--split-size", 200)
    user_without_numpy.run("down")
