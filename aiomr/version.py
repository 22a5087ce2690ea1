"""The versions of aiomr and of the running Python."""

import sys

VERSION = "0.2.0"
THIS_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTHON = f"{sys.implementation.name} {THIS_PYTHON}"
