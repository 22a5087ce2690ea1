import pytest

from tests.cluster import aiomr


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Commands are given in an empty directory, and tools compare bytes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LC_ALL", "C")


@pytest.fixture
def stream(shared_cluster, tmp_path):
    """Run `aiomr streaming` on real daemons, with `data` as an input of one split. Its stdout is bytes."""

    def run(*words, data=None, expect=0, where=("--connect", shared_cluster.address)):
        if data is not None:
            (tmp_path / "in").write_bytes(data)
            words = "-input", "in", "--split-size", "1GB", *words
        done = aiomr("streaming", *words, "-cmdenv", "LC_ALL=C", *where, expect=expect, text=False)
        done.stderr = done.stderr.decode()
        return done

    return run
