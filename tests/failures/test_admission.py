"""Who may join a cluster, and what those who wait for one say."""

import os
import socket
import ssl
from contextlib import suppress

from aiomr.net.address import Address
from aiomr.net.cluster_key import write_new_key
from tests.cluster import aiomr, wait_until


def test_a_worker_that_advertises_an_address_nobody_answers_is_refused(cluster, start):
    start(1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = f"127.0.0.1:{deaf.getsockname()[1]}"
        another = cluster.json("workers")[0]["address"]
        for address in nobody, another:
            flags = "--listen", "127.0.0.1:0", "--advertise", address
            assert "--advertise HOST:PORT" in cluster.start_worker("lost", *flags, wait=False).wait(1).log
    assert [worker["name"] for worker in cluster.json("workers")] == ["w0"]


def test_workers_with_one_name_both_work(cluster, start):
    start(1)
    cluster.start("worker", "--connect", cluster.address, "--name", "w0", "--slots", 1).wait_for("as w0-2")
    assert [worker["name"] for worker in cluster.json("workers")] == ["w0", "w0-2"]


def test_a_submit_with_no_workers_says_so_and_carries_on(cluster, start, gated_job):
    start(0)
    job = gated_job(2, 1)
    job.submit().wait_for("(?i)waiting for a worker")
    cluster.start_worker("w0")
    job.finish()


def test_a_job_whose_last_worker_dies_says_so_and_carries_on(cluster, start, gated_job):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-0.0@*")
    job.submit()
    job.meet("map-0.0@*")
    cluster.workers["w0"].kill()
    job.client.wait_for("Gated is waiting for a worker")
    cluster.start_worker("w1")
    job.finish()


def test_a_worker_started_before_its_coordinator_says_so_and_carries_on(cluster, start, gated_job):
    start(0)
    cluster.coordinator.kill()
    cluster.start_worker("early", wait=False).wait_for(f"Waiting for the coordinator at {cluster.address}")
    cluster.start_coordinator()
    job = gated_job(2, 1)
    job.submit()
    job.finish()


def browse(address, _):
    with socket.create_connection(address) as sock, suppress(ConnectionError):
        sock.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b"aiomr" not in sock.recv(4096)


def show(address, key):
    """Try a handshake that trusts any server, with this key or with none."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if key:
        context.load_cert_chain(key)
    answer = b""
    with suppress(OSError), context.wrap_socket(socket.create_connection(address)) as sock:
        answer = sock.recv(4096)
    assert not answer


def test_strangers_are_refused_on_every_port_with_one_line_each(cluster, start, gated_job, tmp_path):
    start(1)
    job = gated_job(2, 1)
    job.hold("map-1.*")
    job.submit()
    job.meet("map-1.*")
    write_new_key(other := tmp_path / "other.pem")
    worker = cluster.json("workers")[0]["address"]
    for daemon, address in (cluster.coordinator, cluster.address), (cluster.workers["w0"], worker):
        before = len(daemon.log.splitlines())
        for count, (visit, key) in enumerate([(browse, None), (show, None), (show, other)], 1):
            visit(Address.parse(address), key)
            daemon.wait_for("Refused .* did not show this cluster's key", count)
        assert len(daemon.log.splitlines()) == before + 3
    stats = job.finish()
    assert stats["failed_attempts"] == stats["lost_attempts"] == 0


def test_commands_with_another_key_say_what_to_copy(cluster, start, tmp_path):
    start(0)
    environment = os.environ | {"AIOMR_HOME": str(tmp_path / "elsewhere")}
    write_new_key(tmp_path / "elsewhere/cluster.pem")
    for count, command in enumerate(["jobs", "worker"], 1):
        error = aiomr(command, "--connect", cluster.address, env=environment, expect=1).stderr
        assert "belongs to another cluster" in error and "Copy cluster.pem" in error
        wait_until(lambda: cluster.coordinator.log.count("Refused") == count)  # noqa: B023
