import shutil

import pytest

from tests.compatibility.write_golden import COORDINATOR_FLAGS, GOLDEN


@pytest.fixture(params=sorted(GOLDEN.iterdir()), ids=lambda folder: folder.name)
def release(request):
    """The folder of golden files that one release wrote."""
    return request.param


@pytest.fixture
def upgraded(release, cluster):
    """Today's daemons, on copies of the directories that the release's daemons left."""
    for name in "state", "w0":
        shutil.copytree(release / name, cluster.directory / name)
    cluster.start_coordinator(*COORDINATOR_FLAGS)
    cluster.start_worker("w0")
    return cluster


FIRST, *LATER = sorted(GOLDEN.iterdir())
first_release = pytest.mark.parametrize("release", [FIRST], ids=lambda folder: folder.name)
later_releases = pytest.mark.parametrize("release", LATER, ids=lambda folder: folder.name)
