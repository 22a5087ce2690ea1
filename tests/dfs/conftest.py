import pytest

from tests.dfs.harness import Store


@pytest.fixture
def store(tmp_path):
    """Nothing is running yet."""
    with Store(tmp_path / "cluster") as store:
        yield store
