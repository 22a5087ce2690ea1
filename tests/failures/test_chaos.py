import pytest

from tests.failures import chaos

pytestmark = pytest.mark.servers


@pytest.fixture(scope="module")
def calm(tmp_path_factory):
    return chaos.run(tmp_path_factory.mktemp("calm"))[0]


@pytest.mark.parametrize("seed", range(3))
def test_faults_change_nothing_in_the_result(tmp_path, calm, seed):
    result, landed, _ = chaos.run(tmp_path, seed)
    assert result == calm
    assert landed
