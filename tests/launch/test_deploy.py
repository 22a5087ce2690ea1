"""The Helm chart against a real API server, its commands on the test machines, and the systemd units."""

import json
import re
import shlex

import pytest

from tests.cluster import EXAMPLES, wait_until
from tests.launch.machines import install_for_user, machines
from tests.launch.user import User
from tests.servers import kubernetes

pytestmark = pytest.mark.servers

DEPLOY = EXAMPLES / "deploy"
# What a kubelet would do for these pods: their volumes, and a root that is otherwise read-only.
CONTAINER = """
mount -t tmpfs empty /var/lib
mkdir -p /var/lib/aiomr /run/secrets/aiomr
cp "$KEY" /run/secrets/aiomr/cluster.pem
mount -t tmpfs state /var/lib/aiomr
mount --bind /tmp /tmp
for place in / /run /var/lib; do mount -o remount,bind,ro $place; done
exec "$@"
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    directory = tmp_path_factory.mktemp("deploy")
    command = install_for_user(directory / "user", "numpy")
    with machines(directory) as (_, site):
        user = User(site, command, directory / "work", AIOMR_KEY=directory / "cluster.pem")
        user.run("key", directory / "cluster.pem")
        yield user


def run_container(user, machine, container):
    variables = {entry["name"]: entry.get("value", machine.ip) for entry in container["env"]}
    command = [word.replace("$(POD_IP)", machine.ip) for word in container["command"]]
    assert {mount["mountPath"] for mount in container["volumeMounts"]} == {
        "/var/lib/aiomr",
        "/tmp",
        "/run/secrets/aiomr",
    }
    variables |= {"KEY": user.variables["AIOMR_KEY"], "TMPDIR": "/tmp"}
    variables["PATH"] = f"{user.command.parent}:{machine.variables['PATH']}"
    log = machine.start("unshare", "--mount", "sh", "-ec", CONTAINER, "sh", *command, **variables)
    (port,) = (
        p["containerPort"]
        for p in container["ports"]
        if p["name"] == container["readinessProbe"]["tcpSocket"]["port"]
    )
    probe = "bash", "-c", f"</dev/tcp/{machine.ip}/{port}"
    wait_until(lambda: user.site["desk"].run(*probe, expect=None).returncode == 0, f"the probe; see {log}")
    return log


def test_the_chart_is_accepted_and_its_commands_make_a_cluster_that_drains(user):
    desk = user.site["desk"]
    kubernetes.start(desk)
    wait_until(
        lambda: desk.run("kubectl", "create", "serviceaccount", "default", expect=None).returncode == 0
    )
    desk.run("kubectl", "label", "namespace", "default", "pod-security.kubernetes.io/enforce=restricted")
    install = "helm", "install", "desk", DEPLOY / "chart", "--set=image=aiomr"
    assert "cores" in desk.run(*install, "--set-string=workers.cores=500m", expect=1).stderr
    manifests = desk.run("helm", "template", *install[2:]).stdout
    desk.run("kubectl", "apply", "--dry-run=server", "--validate=strict", "--filename=-", input=manifests)
    desk.run(*install, "--set=workers.cores=1")
    containers = {}
    for stateful_set in json.loads(desk.run("kubectl", "get", "statefulsets", "--output=json").stdout)[
        "items"
    ]:
        spec = stateful_set["spec"]["template"]["spec"]
        spec["volumes"].append({"name": "state", "persistentVolumeClaim": {"claimName": "state"}})
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": spec}
        desk.run("kubectl", "create", "--dry-run=server", "--filename=-", input=json.dumps(pod))
        containers |= {container["name"]: container for container in spec["containers"]}

    run_container(user, desk, containers["coordinator"])
    logs = [run_container(user, user.site[name], containers["worker"]) for name in ("n1", "n2")]
    user.variables["AIOMR_CONNECT"] = "desk"
    wait_until(lambda: len(user.workers()) == 2, "the workers")
    job = user.start_held_job(["n1", "n2"])
    (worker,) = user.site["n1"].processes("aiomr worker")
    worker.terminate()
    wait_until(lambda: user.workers()["n1"]["state"] == "draining", "the drain")
    user.finish(job)
    wait_until(lambda: "Stopped." in logs[0].read_text(), "the drained worker's end")
    assert "Refused" not in logs[1].read_text()


@pytest.mark.parametrize("unit", sorted((DEPLOY / "systemd").iterdir()), ids=lambda unit: unit.stem)
def test_systemd_accepts_the_unit_and_aiomr_its_command(user, unit, tmp_path):
    machine = user.site["n3"]
    machine.run("sh", "-ec", f"mount -t tmpfs opt /opt; ln -s {user.command.parent.parent} /opt/aiomr")
    verify = "systemd-analyze", "verify", "--recursive-errors=no"
    assert machine.run(*verify, unit).stderr == ""
    (misspelt := tmp_path / unit.name).write_text(unit.read_text().replace("on-failure", "on-faliure"))
    machine.run(*verify, misspelt, expect=1)
    command = shlex.split(re.search("^ExecStart=(.*)", unit.read_text(), re.MULTILINE)[1])
    log = machine.start(*command, AIOMR_CONNECT="localhost")
    wait_until(
        lambda: re.search("Listening|Joined|Waiting for the coordinator", log.read_text()), "its start"
    )
