import itertools

import pytest

from tests.failures.gated_job import GatedJob


@pytest.fixture
def start(cluster):
    """Starts a coordinator and workers w0, w1, ... Unless asked, no load is enough to time one out."""

    def start(workers, *, slots=1, timeout=60):
        cluster.start_coordinator("--worker-timeout", timeout)
        cluster.start_workers(workers, slots=slots)

    return start


@pytest.fixture
def gated_job(cluster, tmp_path):
    numbers = itertools.count()
    return lambda maps, reducers, **options: GatedJob(
        cluster, tmp_path / f"job{next(numbers)}", maps, reducers, **options
    )
