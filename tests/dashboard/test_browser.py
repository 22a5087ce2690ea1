"""A job's page and the overview, in real Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.cluster import aiomr, wait_until, write_job
from tests.dashboard.browser import photograph
from tests.dashboard.helpers import PAST_JOB, start, write_past_job

pytestmark = pytest.mark.servers

NAME = "<img src=x onerror=alert(1)>Job"
COUNTER = "<script>alert(2)</script>"
LINE = '<b onmouseover="alert(3)">bold</b> &amp; plain'
ERROR = "<svg onload=alert(4)>"
KEY = "<i>hot</i>"

EVENTFUL = f"""
import os, time

class Eventful(Job):
    gates: str
    reducers = 4

    def wait(self, gate):
        while not os.path.exists(f"{{self.gates}}/{{gate}}"):
            time.sleep(0.02)

    def map(self, offset, line):
        task = self.task
        if task.attempt == 0:
            if line == "lose":
                print("doomed on", task.worker)
                self.wait("never")
            if line == "fail":
                raise ValueError({ERROR!r})
        if line == "lose":
            self.wait("killed")
        if line == "slow" and not os.path.exists(f"{{self.gates}}/straggled"):
            open(f"{{self.gates}}/straggled", "w").close()
            self.wait("never")
        if line == "talk":
            print({LINE!r})
            task.count({COUNTER!r}, 2**60 + 1)
        for n in range(25_000):
            yield {KEY!r} if n % 10 else n, "x"

    def reduce(self, key, values):
        if key == {KEY!r}:
            self.wait("finish")
        yield key, min(values)

Eventful.__name__ = {NAME!r}
"""


def unusual(page, kind):
    return page.locator(".notable tr").filter(has=page.locator(".category", has_text=kind))


def find_colour(page, category):
    """Where on the timeline the category's colour is painted, or None."""
    return page.locator(".timeline .chart canvas").evaluate(
        """(canvas, category) => {
            const context = canvas.getContext("2d");
            context.fillStyle = getComputedStyle(canvas).getPropertyValue(`--${category}`);
            const wanted = `${context.fillStyle}ff`.match(/\\w\\w/g).map(hex => parseInt(hex, 16));
            const { data } = context.getImageData(0, 0, canvas.width, canvas.height);
            const found = [];
            for (let at = 0; at < data.length; at += 4)
                if (wanted.every((level, n) => data[at + n] === level)) found.push(at / 4);
            const middle = found[found.length >> 1];
            return found.length ? { x: middle % canvas.width, y: Math.floor(middle / canvas.width) } : null;
        }""",
        category,
    )


def test_a_job_with_a_killed_worker_a_backup_and_html_in_its_text(cluster, page, tmp_path):
    dashboard = start(cluster, "--worker-timeout", 60)
    page.goto(dashboard.url)
    expect(page.locator(".workers")).to_contain_text("None, so jobs will wait")
    cluster.start_workers(3)
    expect(page.locator(".workers tbody tr")).to_have_count(3)

    (tmp_path / "in").write_text("lose\nfail\ntalk\nmore\nmore\nmore\nmore\nslow\n")
    job = [write_job(tmp_path, EVENTFUL), tmp_path / "in", "-p", f"gates={tmp_path}", "--split-size", 5]
    submit = cluster.submit_in_background(*job, "-o", tmp_path / "out", "--profile", "-v")
    victim = submit.wait_for(r"doomed on (\w+)")[1]
    cluster.workers[victim].kill()
    submit.wait_for("Lost 1 attempt")
    (tmp_path / "killed").touch()
    expect(page.locator(".workers tbody tr")).to_have_count(2)
    expect(page.locator(".running-jobs a")).to_have_text(NAME)
    photograph(page, "overview")
    page.locator(".running-jobs a").click()

    expect(page.locator("h1")).to_have_text(NAME)
    expect(unusual(page, "lost").first).to_contain_text(re.compile(f"map-0.0.*{victim}"))
    expect(unusual(page, "failed").first).to_contain_text(f"ValueError: {ERROR}")
    expect(unusual(page, "backup").filter(has_text="A backup for map-7").first).to_contain_text("Accepted")
    expect(unusual(page, "straggler").filter(has_text="finished first").first).to_be_visible()
    expect(page.locator(".map-phase")).to_contain_text("8 of 8 tasks")
    expect(page.locator(".reduce-phase")).to_contain_text("3 of 4 tasks, 1 running")
    expect(page.locator(".title .badge")).to_contain_text("running")
    expect(page.locator(".partitions")).to_contain_text(re.compile(r"Largest 18\d,\d{3}"))
    photograph(page, "live")

    (tmp_path / "finish").touch()
    submit.wait()
    check_finished(page)
    photograph(page, "finished")
    check_timeline(page)
    check_dark_and_narrow(page)

    page.get_by_text("Jobs and workers").click()
    cluster.coordinator.kill()
    expect(page.locator("#trouble")).to_contain_text("not answering")
    assert start(cluster, address=dashboard.address) == dashboard
    expect(page.locator("#trouble")).to_be_empty()
    expect(page.locator(".past-jobs .mishap")).to_contain_text(
        ["1 failed attempt", "lost attempt", "backup attempt"]
    )
    photograph(page, "overview-after")
    page.locator(".past-jobs a").click()
    check_finished(page)


def check_finished(page):
    expect(page.locator(".title .badge")).to_contain_text("succeeded")
    expect(page.locator(".findings")).to_contain_text(f"The key {KEY!r} has 90% of the 200,000 pairs")
    expect(page.locator(".partitions")).to_contain_text(f"{KEY!r}, has 180,000 values")
    expect(page.locator(".counters tr", has_text=COUNTER)).to_contain_text(f"{2**60 + 1:,}")
    expect(page.locator(".log")).to_contain_text(LINE)
    expect(page.locator(".errors")).to_contain_text(re.compile(r'job\.py", line \d+, in map'))
    expect(page.locator(".profile")).to_contain_text("Eventful.map")
    expect(page.locator("main :is(img, script, svg, i, [onmouseover])")).to_have_count(0)
    assert page.title() == f"{NAME}: succeeded"


def check_timeline(page):
    canvas = page.locator(".timeline .chart canvas")
    for category in "lost", "failed", "backup", "straggler":
        assert find_colour(page, category), category
    canvas.click(position=(lost := find_colour(page, "lost")))
    expect(page.get_by_label("Filter the log")).to_have_value(re.compile(r"map-\d\.\d"))
    expect(page.locator(".log")).not_to_contain_text(LINE)
    page.get_by_label("Filter the log").clear()
    canvas.hover(position=lost)
    expect(page.locator(".timeline .tip")).to_contain_text("Lost: ")

    width = canvas.bounding_box()["width"]
    canvas.drag_to(
        canvas, source_position={"x": width - 60, "y": 40}, target_position={"x": width - 5, "y": 40}
    )
    assert not find_colour(page, "lost")
    page.get_by_text("Show all").click()
    assert find_colour(page, "lost") == lost


def check_dark_and_narrow(page):
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light
    wait_until(lambda: find_colour(page, "backup"), "the timeline in its dark colours")
    photograph(page, "dark")
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 380
    photograph(page, "narrow")


def test_a_failed_job_shows_its_traceback(cluster, page, tmp_path):
    dashboard = start(cluster)
    cluster.start_workers(1)
    (tmp_path / "in").write_text("a\n")
    job = write_job(tmp_path, "\nclass Bad(Job):\n    def map(self, key, line):\n        yield 1 / 0, 1\n")
    cluster.run("submit", job, tmp_path / "in", expect=1)
    page.goto(dashboard.url)
    page.locator(".past-jobs a").click()
    expect(page.locator(".failure")).to_contain_text(re.compile(r"yield 1 / 0.*ZeroDivisionError", re.DOTALL))
    expect(page.locator(".findings")).to_be_hidden()
    photograph(page, "failed")
    page.goto(f"{dashboard.url}#{PAST_JOB}")
    expect(page.locator("main")).to_have_text(f"There is no job {PAST_JOB}.")


def test_the_stores_health(cluster, page, tmp_path):
    dashboard = start(cluster, "--replicas", 1)
    cluster.start_workers(1)
    (tmp_path / "in").write_text("a\n" * 500)
    aiomr("fs", "put", tmp_path / "in", "aiomr://in", "--connect", cluster.address)
    page.goto(dashboard.url)
    expect(page.locator(".store")).to_contain_text(re.compile(r"healthy.*1 file, 1 kB in 1 chunk.*w0"))
    cluster.workers["w0"].kill()
    expect(page.locator(".store")).to_contain_text("1 chunk missing")
    assert b"\naiomr_store_missing_chunks 1.0\n" in dashboard.get("/metrics").data
    photograph(page, "store")


def test_ten_thousand_tasks(cluster, page):
    write_past_job(cluster, maps=9000, reducers=1000, lines=2500)
    page.goto(f"{start(cluster).url}#{PAST_JOB}")
    expect(page.locator(".timeline")).to_contain_text("10,010 attempts on 20 workers")
    expect(unusual(page, "failed")).to_have_count(10)
    assert find_colour(page, "map")["x"] < find_colour(page, "reduce")["x"]
    expect(page.locator(".partitions")).to_contain_text("Median 499. Largest 999, on reducer 999.")
    expect(page.locator(".log")).to_contain_text("The last 1,000 of 2,500 lines")
    page.get_by_label("Filter the log").fill("line 7 ")
    expect(page.locator(".log-lines > div")).to_have_count(1)
