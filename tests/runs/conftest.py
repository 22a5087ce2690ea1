import pytest

from tests.runs.harness import Harness, implementation


@pytest.fixture(params=["python", "compiled"])
def impl(request):
    return implementation(request.param)


@pytest.fixture
def engine(impl, tmp_path):
    return Harness(impl, tmp_path)
