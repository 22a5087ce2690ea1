"""The `s3_server` and `hdfs_server` fixtures. Tests that use them carry `@pytest.mark.servers`.

Each has `url`, `new_url()` and `env`, which is also set in this process, for its children to inherit.
Under pytest-xdist, each process that needs a server starts its own.
"""

import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def _serving(module, directory):
    with module.running(directory) as server, pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_PROFILE", "AWS_DEFAULT_PROFILE", "AWS_SESSION_TOKEN"):
            patch.delenv(name, raising=False)
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server
    shutil.rmtree(directory)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from tests.servers import s3

    with _serving(s3, tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="session")
def hdfs_server(tmp_path_factory):
    from tests.servers import hdfs

    with _serving(hdfs, tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture(scope="module")
def spark_server(tmp_path_factory):
    """Has `master` and `env`."""
    from tests.servers import spark

    with _serving(spark, tmp_path_factory.mktemp("spark")) as server:
        yield server
