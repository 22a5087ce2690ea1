import itertools

import pytest

from aiomr.storage.context import DEFAULT_STORAGE
from tests.dfs.harness import Store
from tests.storage.places import (
    AzurePlace,
    GCSPlace,
    HDFSPlace,
    LocalPlace,
    S3Place,
    StorePlace,
    on_servers,
    use_s3,
)


def pytest_configure(config):
    config.pluginmanager.import_plugin("tests.servers.fixtures")


@pytest.fixture(
    params=["local", "store", *on_servers("s3", "minio", "hdfs", "azure", "gcs", thorough=["minio", "gcs"])]
)
def kind(request):
    return request.param


@pytest.fixture
def new_place(kind, request, tmp_path, monkeypatch):
    if kind == "local":
        numbers = itertools.count()
        return lambda: LocalPlace(tmp_path / str(next(numbers)))
    if kind == "store":
        store = request.getfixturevalue("running_store")
        monkeypatch.setenv("AIOMR_CONNECT", store.address)
        monkeypatch.setattr(DEFAULT_STORAGE, "_connected", None)
        return lambda: StorePlace(store)
    server = request.getfixturevalue(f"{kind}_server")
    if place := {"hdfs": HDFSPlace, "azure": AzurePlace, "gcs": GCSPlace}.get(kind):
        return lambda: place(server)
    use_s3(monkeypatch, server.env)
    client = server.client()
    return lambda: S3Place(server, client)


@pytest.fixture
def place(new_place):
    return new_place()


@pytest.fixture(scope="package")
def running_store(tmp_path_factory):
    with Store(tmp_path_factory.mktemp("cluster")) as store:
        store.launch(2, replicas=2, timeout=60, chunk=1_000_000)  # so chunks end in the middle of a block
        yield store


@pytest.fixture
def no_pauses(monkeypatch):
    monkeypatch.setattr("aiomr.storage.retries.PAUSES", (0, 0, 0, 0))
