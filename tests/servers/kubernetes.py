"""Kubernetes's API server, kubectl and Helm. There is no kubelet, so no pod ever runs."""

from tests.cluster import wait_until
from tests.servers.launch import install_from_conda_forge, installed

PACKAGES = "kubernetes-server=1.34 kubernetes-client=1.34 etcd kubernetes-helm"

_CONFIG = """
apiVersion: v1
kind: Config
clusters: [{name: test, cluster: {server: "https://%s:6443", certificate-authority: certs/apiserver.crt}}]
users: [{name: test, user: {token: testtoken}}]
contexts: [{name: test, context: {cluster: test, user: test}}]
current-context: test
"""


def install():
    return installed("kubernetes", lambda home: install_from_conda_forge(PACKAGES, home / "env")) / "env/bin"


def start(machine):
    """On a test machine, whose commands then find kubectl, helm and the server."""
    machine.variables |= {"PATH": f"{install()}:{machine.variables['PATH']}", "KUBECONFIG": "/run/kubeconfig"}
    machine.path("/run/kubeconfig").write_text(_CONFIG % machine.ip)
    machine.path("/run/tokens.csv").write_text("testtoken,admin,1,system:masters\n")
    machine.run("openssl", "genrsa", "-out", "/run/account.key", "2048")
    machine.start("etcd", "--data-dir=/run/etcd")
    machine.start(
        *("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=/run/certs"),
        *(f"--bind-address={machine.ip}", f"--advertise-address={machine.ip}"),
        *("--token-auth-file=/run/tokens.csv", "--authorization-mode=RBAC"),
        *(
            "--service-account-key-file=/run/account.key",
            "--service-account-signing-key-file=/run/account.key",
        ),
        *("--service-account-issuer=https://test.invalid", "--service-cluster-ip-range=10.96.0.0/24"),
    )
    wait_until(
        lambda: machine.run("kubectl", "get", "--raw=/readyz", expect=None).stdout == "ok", "the API", 120
    )
