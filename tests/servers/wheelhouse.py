"""Real packages for the tests of environments, so that no test needs a registry."""

import sys
from importlib.metadata import version

from tests.servers.launch import installed, run

NUMPY = version("numpy")


def install():
    """A folder with NumPy for this machine."""

    def download(directory):
        pip = sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--dest", directory
        run(*pip, f"numpy=={NUMPY}")

    return installed(f"wheelhouse-{sys.implementation.cache_tag}-{NUMPY}", download)
