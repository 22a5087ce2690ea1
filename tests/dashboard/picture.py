"""Takes the manual's pictures of a real job: `python -m tests.dashboard.picture TEXT DIRECTORY`.

It runs the relative-frequency example on 8 copies of the text, kills one worker and freezes one task.
"""

import os
import signal
import sys
import tempfile
from pathlib import Path

from tests.cluster import EXAMPLES, Cluster, aiomr, wait_until
from tests.dashboard.browser import chromium
from tests.dashboard.helpers import start

JOB = """
from relfreq import RelativeFrequency as Plain

class RelativeFrequency(Plain):
    def map(self, offset, line):
        self.task.count("lines with text" if line.strip() else "blank lines")
        return super().map(offset, line)
"""


def run_job(cluster, dashboard, text, scratch):
    for name in "relfreq.py", "words.py":
        (scratch / name).write_bytes((EXAMPLES / name).read_bytes())
    (scratch / "job.py").write_text(JOB)
    (scratch / "in").write_bytes(text.read_bytes() * 8)
    aiomr("fs", "put", scratch / "in", books := "aiomr://books", "--connect", cluster.address)
    flags = "--split-size", "1MB", "--reducers", 16, "-o", "aiomr://frequencies", "--detach"
    id = cluster.run("submit", f"{scratch}/job.py:RelativeFrequency", books, *flags).stdout.strip()

    def wait_for_maps(count):
        wait_until(lambda: dashboard.json("/api/cluster")["jobs"][0]["maps"]["done"] >= count)

    wait_for_maps(12)
    cluster.workers["node-3"].kill()
    wait_for_maps(24)
    tasks = [process for process in cluster.workers["node-2"].descendants() if not process.children()]
    max(tasks, key=lambda process: process.cpu_times().user).send_signal(signal.SIGSTOP)
    cluster.run("wait", id)
    return id


def main(text, directory):
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch) / "cluster") as cluster:
        os.environ["AIOMR_HOME"] = scratch
        from aiomr.net.cluster_key import Key

        Key.find(create=True)
        dashboard = start(cluster)
        for n in range(1, 5):
            cluster.start_worker(f"node-{n}", slots=2)
        id = run_job(cluster, dashboard, text, Path(scratch))
        with chromium() as browser:
            for name, scheme in ("dashboard", "light"), ("dashboard-dark", "dark"):
                page = browser.new_page(
                    viewport={"width": 1200, "height": 900}, device_scale_factor=2, color_scheme=scheme
                )
                page.goto(f"{dashboard.url}#{id}")
                page.locator(".partitions").wait_for()
                last = page.locator(".partitions").bounding_box()
                clip = {"x": 0, "y": 0, "width": 1200, "height": last["y"] + last["height"] + 13}
                page.screenshot(path=directory / f"{name}.png", clip=clip, full_page=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
