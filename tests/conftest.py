import gzip
import os
from pathlib import Path

import pytest

import aiomr
from aiomr.net.cluster_key import Key
from tests.cluster import Cluster

pytest_plugins = ["tests.servers.fixtures"]

# A file runs in one process, so the longest start first and the short ones fill in around them.
LONGEST_FIRST = [
    "tests/storage/test_interruptions.py",
    "tests/runners/test_spark.py",
    "tests/launch/",
    "tests/storage/",
    "tests/failures/",
]


def pytest_collection_modifyitems(items):
    if not os.environ.get("AIOMR_TEST_THOROUGH"):
        items[:] = [item for item in items if not item.get_closest_marker("thorough")]
    items.sort(key=lambda item: [not item.nodeid.startswith(prefix) for prefix in LONGEST_FIRST])


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """No test sees the key, the coordinator or the settings of whoever runs it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AIOMR_HOME", str(tmp_path_factory.mktemp("home")))
        for name in (
            "AIOMR_CACHE",
            "AIOMR_CONNECT",
            "AIOMR_KEY",
            "PYTHONDONTWRITEBYTECODE",
            "PYTHONUNBUFFERED",
        ):
            patch.delenv(name, raising=False)
        yield Key.find(create=True)


@pytest.fixture
def cluster(tmp_path):
    """Nothing is running yet."""
    with Cluster(tmp_path / "cluster") as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    """A coordinator and two workers of two slots, for tests that harm none of them."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_coordinator("--worker-timeout", 60)
        cluster.start_workers(2, slots=2)
        yield cluster


@pytest.fixture
async def client(shared_cluster):
    async with aiomr.connect(shared_cluster.address) as client:
        yield client


@pytest.fixture(scope="session")
def public_data():
    if "AIOMR_TEST_DATA" not in os.environ:
        pytest.skip("AIOMR_TEST_DATA does not name the folder of public data")
    return Path(os.environ["AIOMR_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def shakespeare(public_data, tmp_path_factory):
    """Decompressed, so that it splits."""
    path = tmp_path_factory.mktemp("data") / "shakespeare.txt"
    path.write_bytes(gzip.decompress((public_data / "shakespeare.txt.gz").read_bytes()))
    return path
