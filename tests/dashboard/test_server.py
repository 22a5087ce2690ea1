"""The dashboard's address, its token and its routes, on a real coordinator."""

import socket
import stat
from contextlib import ExitStack, suppress

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from aiomr.dashboard.views import PAGE
from tests.cluster import Cluster, aiomr, wait_until, write_job
from tests.dashboard.helpers import PAST_JOB, Dashboard, start, write_past_job

GUARDED = ["/", "/metrics", "/api/cluster", f"/api/jobs/{PAST_JOB}"]


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dashboard")) as cluster:
        write_past_job(cluster, maps=1500, reducers=10, lines=2100)
        yield start(cluster)


@pytest.mark.parametrize("path", GUARDED)
def test_the_token_is_needed_in_the_address_or_as_a_bearer(dashboard, path):
    assert dashboard.request(f"{path}?token={dashboard.token}").status == 200
    assert dashboard.request(path, Authorization=f"bearer {dashboard.token}").status == 200
    for wrong in "", dashboard.token[:-1], dashboard.token + "0", "%C3%A9%FF":
        for refused in (
            dashboard.request(f"{path}?token={wrong}"),
            dashboard.request(path, Authorization=f"Bearer {wrong}\xe9"),
        ):
            assert refused.status == 401
            assert b"dashboard-token" in refused.data


def test_health_needs_no_token(dashboard):
    response = dashboard.request("/health")
    assert (response.status, response.data) == (200, b"ok\n")


def test_it_only_reads_and_serves_only_its_own_files(dashboard):
    for method in "POST", "PUT", "DELETE":
        assert dashboard.request(f"/api/jobs/{PAST_JOB}?token={dashboard.token}", method).status == 405
    for path in "/static/..%2Fserver.py", "/static/nothing.js", "/api/jobs/0124", "/api/jobs/ffffffffffff":
        assert dashboard.get(path).status == 404
    for query in "entry=-1", "line=x", f"entry={10**19}", "entry=%C2%B2":
        assert dashboard.get(f"/api/jobs/{PAST_JOB}?{query}").status == 400


def test_every_reply_carries_the_policy(dashboard):
    for reply in dashboard.get("/"), dashboard.request("/"), dashboard.request("/static/main.js"):
        policy = reply.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert reply.headers["Referrer-Policy"] == "no-referrer"


def test_a_history_comes_in_bounded_pages_and_each_part_once(dashboard):
    reply, events, log = {"entry": 0, "line": 0, "more": True}, [], []
    while reply["more"]:
        reply = dashboard.json(f"/api/jobs/{PAST_JOB}?entry={reply['entry']}&line={reply['line']}")
        assert len(reply["events"]) <= PAGE
        events += reply["events"]
        log += reply["log"]
    accepted = [event["name"].split(".")[0] for event in events if event.get("verdict") == "accepted"]
    assert accepted == [f"map-{n}" for n in range(1500)] + [f"reduce-{n}" for n in range(10)]
    assert [text for *_, text in log] == [f"line {n}\n" for n in range(2100)]
    reply = dashboard.json(f"/api/jobs/{PAST_JOB}?entry={reply['entry']}&line={reply['line']}")
    assert reply["events"] == reply["log"] == []


def scrape(dashboard):
    families = text_string_to_metric_families(dashboard.get("/metrics").data.decode())
    return {
        (sample.name, *(value for name, value in sorted(sample.labels.items()) if name != "id")): sample.value
        for family in families
        for sample in family.samples
    }


def test_metrics_follow_a_job(cluster, tmp_path):
    name = 'a "job"\\ {x="y"}\n1'
    job = f"""
        import os, time
        class Gated(Job):
            reduce = Sum
            def map(self, offset, line):
                assert self.task.attempt or line != "a"
                while line == "c" and not os.path.exists({str(tmp_path / "go")!r}):
                    time.sleep(0.02)
                yield line, 1
        Gated.__name__ = {name!r}
    """
    dashboard = start(cluster)
    cluster.start_workers(1, slots=2)
    (tmp_path / "in").write_text("a\nb\nc\n")
    submit = cluster.submit_in_background(write_job(tmp_path, job), tmp_path / "in", "--split-size", 2)
    expected = {
        ("aiomr_workers", "working"): 1,
        ("aiomr_slots", "w0"): 2,
        ("aiomr_busy_slots", "w0"): 1,
        ("aiomr_jobs", "running"): 1,
        ("aiomr_job_tasks", name, "map", "done"): 2,
        ("aiomr_job_tasks", name, "map", "running"): 1,
        ("aiomr_job_tasks", name, "reduce", "waiting"): 1,
        ("aiomr_job_mishaps_total", "failed", name): 1,
    }
    wait_until(lambda: expected.items() <= scrape(dashboard).items(), "the running job's metrics")
    (tmp_path / "go").touch()
    submit.wait()
    after, [listed] = scrape(dashboard), cluster.json("jobs")
    assert (after["aiomr_jobs", "running"], after["aiomr_jobs", "succeeded"]) == (0, 1)
    assert after["aiomr_last_job_end_timestamp_seconds", name, "succeeded"] == pytest.approx(
        listed["ended"], abs=1
    )
    assert not [key for key in after if key[0].startswith("aiomr_job_")]


def test_the_token_is_private_and_lasts_until_its_file_is_deleted(cluster):
    file = cluster.directory / "state" / "dashboard-token"
    first = start(cluster)
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (first.token + "\n", 0o600)
    assert first.get("/").status == 200
    cluster.coordinator.popen.terminate()
    assert "Traceback" not in cluster.coordinator.wait().log
    assert start(cluster, address=first.address) == first
    cluster.coordinator.kill()
    file.unlink()
    assert start(cluster, address=first.address).token != first.token
    assert first.get("/").status == 401
    cluster.coordinator.kill()
    file.write_text("\n")
    refused = aiomr("coordinator", "--listen", "127.0.0.1:0", "--state-dir", file.parent, expect=2)
    assert "does not hold a token" in refused.stderr


def test_a_taken_default_port_gives_way_to_a_free_one(cluster, monkeypatch):
    from aiomr.dashboard import daemon

    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setattr(daemon, "DEFAULT_ADDRESS", daemon.Address(*taken.getsockname()))
        with daemon.listen(None) as listener:
            host, port = listener.getsockname()
            assert host == "127.0.0.1" and port != taken.getsockname()[1]
    with ExitStack() as stack:
        with suppress(OSError):  # another test's coordinator may have it, for the time being
            stack.enter_context(socket.create_server(("127.0.0.1", 7461)))
        dashboard = Dashboard.of(cluster.start_coordinator())
    assert dashboard.get("/").status == 200
    if dashboard.address != "127.0.0.1:7461":
        cluster.coordinator.wait_for("usual port, 7461, is taken")


def test_a_taken_port_that_was_named_is_an_error(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = "--listen", "127.0.0.1:0", "--state-dir", tmp_path, "--dashboard", address
        refused = aiomr("coordinator", *flags, expect=2)
    assert f"Cannot serve the dashboard on {address}: Address already in use" in refused.stderr


def test_it_can_be_turned_off(cluster):
    coordinator = cluster.start_coordinator("--dashboard", "off")
    assert cluster.json("jobs") == []
    sockets = psutil.Process(coordinator.popen.pid).net_connections()
    assert [f"127.0.0.1:{s.laddr.port}" for s in sockets if s.status == "LISTEN"] == [cluster.address]
    assert "The dashboard" not in coordinator.log
