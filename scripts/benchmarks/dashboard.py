"""How quickly the dashboard shows a past job of 10,000 tasks, in headless Chromium."""

import time
from statistics import median

from tests.cluster import Cluster
from tests.dashboard.browser import chromium
from tests.dashboard.helpers import PAST_JOB, start, write_past_job

REQUESTS = """performance.getEntriesByType("resource").filter(request => request.name.includes("api/jobs/"))
    .map(request => request.responseStart - request.requestStart)"""
REDRAW = """(() => {
    const began = performance.now();
    dispatchEvent(new Event("resize"));
    return performance.now() - began;
})()"""


def measure(runs, scratch):
    with Cluster(scratch / "cluster", show_logs=False) as cluster, chromium() as browser:
        write_past_job(cluster, maps=9000, reducers=1000)
        dashboard, results = start(cluster), []
        dashboard.get("/health")  # which loads the web server
        for _ in range(runs):
            page, began = browser.new_page(), time.perf_counter()
            page.goto(f"{dashboard.url}#{PAST_JOB}")
            page.wait_for_function(
                "() => document.querySelector('.timeline')?.textContent.includes('10,010 attempts')"
            )
            seconds, requests = time.perf_counter() - began, page.evaluate(REQUESTS)
            results.append((seconds, len(requests), max(requests), page.evaluate(REDRAW)))
            page.close()
    seconds, requests, slowest, redraw = map(median, zip(*results, strict=True))
    print(f"The timeline appears after {seconds:.2f} s, and is redrawn in {redraw:.0f} ms.")
    print(f"The slowest of {requests} requests takes {slowest:.0f} ms.")
