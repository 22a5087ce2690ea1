"""A second version of Python, with just enough installed to import this checkout of aiomr."""

import sys
from importlib.metadata import version

from tests.servers.launch import install_from_conda_forge, installed, run

VERSION = "3.12" if sys.version_info[:2] == (3, 11) else "3.11"


def install():
    """Returns the interpreter's path."""

    def create(directory):
        install_from_conda_forge(f"python={VERSION}", directory / "env")
        packages = [f"{name}=={version(name)}" for name in ("cloudpickle", "lz4", "msgspec", "xxhash")]
        run(str(directory / "env/bin/python"), "-m", "pip", "install", *packages)

    return installed(f"python-{VERSION}", create) / "env/bin/python"
