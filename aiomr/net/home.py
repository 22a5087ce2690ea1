"""AIOMR_HOME, the directory that holds the cluster key and, by default, the daemons' state."""

import os
from pathlib import Path


def home() -> Path:
    """AIOMR_HOME, or the user's state directory."""
    if configured := os.environ.get("AIOMR_HOME"):
        return Path(configured).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("aiomr")
