"""`JOB.py[:NAME]`. A command reads it before it starts the fork server, so this imports nothing slow."""

import os
from collections.abc import Sequence


def split_target(target: str) -> Sequence[str]:
    """The path and the name, which may be empty."""
    return (target, "") if os.path.exists(target) or ":" not in target else target.rsplit(":", 1)
