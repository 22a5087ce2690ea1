"""Which address a worker on the coordinator's own host gives to the others."""

import pytest

from tests.namespaces import Network

OTHER_NETWORK = """link add name other up type veth peer name other-end
link set other-end up
address add 10.9.0.1/24 dev other
route add default dev other"""


def test_a_coordinator_on_loopback_keeps_its_workers_there(cluster, start):
    start(1)
    assert cluster.json("workers")[0]["address"].startswith("127.0.0.1:")


@pytest.mark.servers
@pytest.mark.parametrize("networks", [1, 2])
def test_a_worker_that_connects_over_loopback_is_reached_from_other_hosts(
    tmp_path, cluster, gated_job, networks
):
    with Network("head", "far") as network:
        head, far = network["head"], network["far"]
        if networks == 2:
            head.run("ip", "-batch", "-", input=OTHER_NETWORK)
        cluster.address = "0.0.0.0:7460"
        cluster.start_coordinator("--dashboard", "off", prefix=head.prefix)
        cluster.address = "127.0.1.1:7460"  # as Debian resolves a host's own name
        near = cluster.start_worker("near", prefix=head.prefix)
        near.wait_for("listening on 10.9.0.1:" if networks == 2 else f"listening on {head.ip}:")
        cluster.address = f"{head.ip}:7460"
        cluster.start_worker("far", prefix=far.prefix)
        near.wait_for(f"listening on {head.ip}:")
        (data := tmp_path / "data").write_text("kept twice")
        cluster.run("fs", "put", data, "aiomr://data", prefix=far.prefix)
        assert all(list(cluster.work_dir(name).glob("chunks/*/*-0")) for name in ("near", "far"))
        job = gated_job(2, 2)
        job.hold("*")
        job.client = cluster.submit_in_background(*job.arguments(), prefix=far.prefix)
        job.meet("map-*", 2)
        job.hold("reduce-*")
        job.release("*")
        job.meet("reduce-*", 2)
        assert job.finish()["failed_attempts"] == 0
