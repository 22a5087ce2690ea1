"""Workflows, live pages, links, the keyboard and a phone's width, in real Chromium behind a proxy."""

import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
import urllib3
from playwright.sync_api import expect

from tests.cluster import EXAMPLES, Cluster, write_job
from tests.dashboard.browser import photograph
from tests.dashboard.helpers import PAST_JOB, start, write_past_job

pytestmark = pytest.mark.servers

PREFIX = "/team/aiomr"
WORKERS = "ip-10-0-12-101.eu-west-1.compute.internal", "ip-10-0-12-102.eu-west-1.compute.internal"


def proxy_for(dashboard):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(f"{PREFIX}/"):
                return self.send_error(404)
            try:
                reply = dashboard.request(self.path.removeprefix(PREFIX), Accept=self.headers["Accept"])
            except urllib3.exceptions.HTTPError:
                return self.send_error(502)
            self.send_response_only(reply.status)
            for header in reply.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(reply.data)

        def log_message(self, *_):
            pass

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        write_past_job(cluster, maps=3, reducers=1, lines=2500)
        dashboard = start(cluster, "--worker-timeout", 10)
        for name in WORKERS:
            cluster.start_worker(name)
        with proxy_for(dashboard) as proxy:
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            url = f"http://127.0.0.1:{proxy.server_port}{PREFIX}/"
            yield SimpleNamespace(cluster=cluster, url=url, first_url=f"{url}?token={dashboard.token}")
            proxy.shutdown()


def open_last_job(page, site):
    page.goto(f"{site.first_url}#{site.cluster.json('jobs')[-1]['id']}")


def fact(page, name):
    return page.locator(f".fact-{name} dd")


def test_workflows_are_entries_with_their_steps_and_what_the_cache_gave(page, site, tmp_path):
    flow = EXAMPLES / "pagerank.py", "--cache", tmp_path / "cache", "-p"
    twice = [site.cluster.submit_in_background(*flow, "iterations=2") for _ in range(2)]
    ids = [submit.wait().wait_for(r"id is (\w+)")[1] for submit in twice]
    site.cluster.run("submit", *flow, "iterations=2", "-p", "jump=0.5", "-o", tmp_path / "out")
    raises = write_job(
        tmp_path, "\nasync def main(client, inputs):\n await client.run(Job(), [(1, 1)])\n 1 / 0"
    )
    site.cluster.run("submit", raises, expect=1)

    page.goto(site.first_url)
    entries = page.locator(".past-jobs tbody tr")
    for id in ids:
        expect(entries.filter(has_text=id)).to_contain_text(
            re.compile(r"pagerank.py.*5 steps.*succeeded.*\d s")
        )
    expect(entries.filter(has_text="Round")).to_have_count(0)
    photograph(page, "workflows")
    entries.filter(has_text="job.py").filter(has_text="failed").get_by_role("link").click()
    expect(page.locator(".failure")).to_contain_text("ZeroDivisionError")
    expect(page.locator(".workflow-steps .badge")).to_have_text(["✓ succeeded"])

    page.go_back()
    page.get_by_role("link", name="pagerank.py").first.click()
    expect(fact(page, "file")).to_have_text(str(EXAMPLES / "pagerank.py"))
    expect(fact(page, "parameters")).to_have_text("iterations=2, jump=0.5")
    steps = page.locator(".workflow-steps tbody tr")
    expect(steps.get_by_role("link")).to_have_text(["Graph", "Start", "Round", "Round", "Ranking", "Save"])
    expect(steps.nth(1)).to_contain_text(re.compile(r"\d s.*All of it came from the cache"))
    expect(steps.nth(2)).to_contain_text("Nothing came from the cache (changed: the parameter jump)")
    photograph(page, "workflow")
    steps.nth(2).get_by_role("link").click()
    expect(fact(page, "output")).to_have_text("temporary")
    expect(fact(page, "inputs")).to_have_text("<result of Start>")
    expect(fact(page, "parameters")).to_contain_text("jump=0.5")
    fact(page, "workflow").get_by_role("link").click()
    expect(fact(page, "output")).to_have_text(str(tmp_path / "out"))


HELD = """
import os, time

class Held(Job):
    gates: str
    api_key: str = "hunter2"
    reducers = 1

    def map(self, offset, line):
        print("line", offset, "x")
        time.sleep(0 if os.path.exists(f"{self.gates}/mapped") else 0.02)
        yield "hot", 1

    def reduce(self, key, values):
        while not os.path.exists(f"{self.gates}/reduced"):
            time.sleep(0.02)
        yield key, sum(values)
"""


def test_a_live_job_shows_its_progress_and_updates_leave_the_reader_alone(page, site, tmp_path):
    (tmp_path / "in").write_text(("a" * 99 + "\n") * 3000)
    job = write_job(tmp_path, HELD), tmp_path / "in", "-p", f"gates={tmp_path}"
    submit = site.cluster.submit_in_background(*job)

    def after_an_update(changing):
        expect(changing).not_to_have_text(changing.inner_text())

    def selected():
        return page.evaluate("getSelection().toString()")

    page.goto(site.first_url)
    row = page.locator(".running-jobs tbody tr")
    row.locator("code").dblclick()
    id = selected().strip()
    after_an_update(row.locator("td").last)
    assert selected().strip() == id == site.cluster.json("jobs")[-1]["id"]
    row.get_by_role("link").focus()
    after_an_update(row.locator("td").last)
    page.keyboard.press("Enter")

    expect(page.locator(".map-phase")).to_contain_text(
        re.compile(r"about \d+ (s|min.*) left.*[1-9]\d* records in")
    )
    submit.wait_for(r"Held: map \d+% \(0/1, about \d+ (s|min.*) left\)")
    expect(fact(page, "output")).to_have_text("standard output")
    expect(fact(page, "parameters")).to_contain_text("api_key=(hidden)")
    log = page.locator(".log-lines")
    log.get_by_text("line 300 x").dblclick(position={"x": 5, "y": 5})
    position, lines = log.evaluate("log => log.scrollTop"), log.locator("> div").count()
    (tmp_path / "mapped").touch()
    expect(log.locator("> div")).to_have_count(3000)
    assert (log.evaluate("log => log.scrollTop"), selected().strip(), lines < 1000) == (
        position,
        "line",
        True,
    )

    expect(page.locator(".held-up")).to_contain_text(
        re.compile(r"Reducer 0 has been on the key 'hot' for \d+ s")
    )
    submit.wait_for("has been on the key 'hot'")
    photograph(page, "held-up")
    (tmp_path / "reduced").touch()
    expect(page.locator(".title .badge")).to_contain_text("succeeded")
    expect(page.locator(".held-up")).to_be_hidden()


PRINTS = r"""
class Prints(Job):
    def map(self, offset, line):
        print(f"\x1b[31mred {line}\x1b[0m plain")
        print("10%\r55%\r\x1b[K100%")
        if line == "bad":
            raise ValueError("the first line\nof two")
        yield line, 1
"""


def test_errors_and_terminal_codes_and_skipped_records(page, site, tmp_path):
    (tmp_path / "in").write_text("bad\n")
    job = write_job(tmp_path, PRINTS), tmp_path / "in", "-o", tmp_path / "out"
    site.cluster.run("submit", *job, expect=1)
    open_last_job(page, site)
    expect(fact(page, "output")).to_have_text("nothing written")
    expect(fact(page, "inputs")).to_have_text(str(tmp_path / "in"))
    expect(page.locator(".notable .story").nth(1)).to_have_text(
        "Failed (error): ValueError: the first line of two"
    )
    lines = page.locator(".log-lines > div > span:last-child")
    assert lines.all_text_contents()[:2] == ["red bad plain", "100%"]
    red, rest = (
        part.evaluate("e => getComputedStyle(e).color") for part in (lines.first.locator("span"), lines.first)
    )
    assert red != rest
    photograph(page, "errors")

    site.cluster.run("submit", *job, "--skip-bad-records", 1)
    page.goto(site.url)
    expect(page.locator(".past-jobs tbody tr").first).to_contain_text(
        re.compile("1 skipped record.*succeeded")
    )


def test_the_logs_filter_is_exact_and_lives_in_an_address_without_the_token(page, site, tmp_path):
    (tmp_path / "in").write_text("good\n" * 12)
    site.cluster.run("submit", write_job(tmp_path, PRINTS), tmp_path / "in", "--split-size", 5)
    id, sources = site.cluster.json("jobs")[-1]["id"], page.locator(".log-lines .source")
    page.goto(f"{site.url}#{id}")
    expect(page.locator("main")).to_contain_text("This needs the dashboard's token")
    page.goto(f"{site.first_url}#{id[:5]}")
    page.get_by_label("Filter the log").fill("map-1")
    expect(sources).to_have_text([re.compile(r"^map-1\.0 ")] * 2)
    assert page.url == f"{site.url}#{id[:5]}?log=map-1"
    page.reload()
    expect(sources).to_have_count(2)
    page.get_by_text("Jobs and workers").click()
    page.go_back()
    expect(page.get_by_label("Filter the log")).to_have_value("map-1")
    expect(sources).to_have_count(2)

    page.goto(f"{site.url}#{PAST_JOB}")
    for shown in 1000, 2000:
        expect(sources).to_have_count(shown)
        page.get_by_text("Show earlier lines").click()
    expect(page.locator(".log-lines > div").first).to_contain_text("line 0")


CONTRASTS = """() => {
    const context = new OffscreenCanvas(1, 1).getContext("2d");
    const luminance = colour => {
        context.fillStyle = colour;
        context.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data]
            .map(level => level / 255).map(c => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    return ["running", "succeeded", "failed", "cancelled", "advice"].map(kind => {
        const badge = document.querySelector(".badge").cloneNode();
        badge.className = `badge ${kind}`;
        const style = getComputedStyle(document.body.appendChild(badge));
        const ratio = luminance(style.color) / luminance(style.backgroundColor);
        return Math.max(ratio, 1 / ratio);
    });
}"""
CLIPPED = """() => [...document.querySelectorAll("td, .scroll")]
    .filter(e => e.scrollWidth > e.clientWidth || e.getBoundingClientRect().right > innerWidth).length"""


def test_the_keyboard_a_phone_and_contrast(page, site, tmp_path):
    (tmp_path / "in").write_text("a b\n" * 4)
    site.cluster.run("submit", EXAMPLES / "wordcount.py", tmp_path / "in", "--split-size", 4, "--reducers", 2)
    page.add_init_script(
        "const { prototype } = CanvasRenderingContext2D, fill = prototype.fillText;"
        "window.painted = new Set();"
        "prototype.fillText = function (...a) { painted.add(a[0]); fill.apply(this, a) }"
    )
    page.set_viewport_size({"width": 360, "height": 700})
    open_last_job(page, site)
    expect(page.locator(".partitions")).to_be_visible()
    assert page.evaluate("names => names.every(name => painted.has(name))", list(WORKERS))

    page.get_by_text("Jobs and workers").focus()
    page.keyboard.press("Tab")
    tip = page.locator(".timeline .tip")
    expect(tip).to_contain_text(re.compile(rf"map-\d\.0 on {WORKERS[0]}"))
    page.keyboard.press("ArrowDown")
    expect(tip).to_contain_text(WORKERS[1])
    photograph(page, "phone-job")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Filter the log")).to_have_value(tip.locator("b").text_content().split()[0])
    page.keyboard.press("Tab")
    page.keyboard.press("End")
    expect(page.locator(".partitions .tip")).to_contain_text("Reducer 1")

    page.goto(site.url)
    expect(page.locator(".workers td[data-label=Address]").first).to_be_visible()
    assert page.evaluate(CLIPPED) == 0
    photograph(page, "phone")
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        assert min(page.evaluate(CONTRASTS)) >= 4.5


def test_an_empty_cluster_and_a_lost_coordinator(page, cluster, tmp_path):
    write_past_job(cluster, maps=3, reducers=1, lines=50)
    page.set_viewport_size({"width": 900, "height": 300})
    page.goto(start(cluster).url)
    submit = cluster.submit_in_background(EXAMPLES / "wordcount.py", EXAMPLES / "data/harbour.txt")
    expect(page.locator(".running-jobs tbody tr")).to_contain_text("WordCountwaiting for a worker")
    cluster.start(
        *shlex.split(page.locator(".workers .command").inner_text())[1:], "--work-dir", tmp_path / "w"
    )
    submit.wait()
    expect(page.locator(".past-jobs tbody tr")).to_have_count(2)
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    cluster.coordinator.kill()
    expect(page.get_by_text("not answering")).to_be_in_viewport()
    assert page.evaluate("scrollY") > 300
