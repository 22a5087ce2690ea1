"""The environment variables that hold a task's native libraries to its own cores and GPUs."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from aiomr.errors import UsageError
from aiomr.tasks.process_settings import pin_variable

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"

# OpenBLAS, MKL, Arrow, PyTorch and numexpr all follow the first.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "RAYON_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "NUMBA_NUM_THREADS",
)

_DEVICE = re.compile(r"[0-9]+|(GPU|MIG)-[\w/-]+", re.ASCII)


def limit_threads(count: int) -> None:
    """Call it before those libraries are imported. What the user has set stays."""
    for variable in THREAD_VARIABLES:
        os.environ.setdefault(variable, str(count))


def show_gpus(devices: Sequence[str]) -> None:
    pin_variable(GPU_VARIABLE, ",".join(devices))


def visible_gpus() -> tuple[str, ...]:
    """As CUDA reads the variable, which is up to the first entry that is not a device, such as -1."""
    return tuple(dict.fromkeys(takewhile(_DEVICE.fullmatch, _entries(os.environ.get(GPU_VARIABLE, "")))))


def parse_gpus(text: str) -> tuple[str, ...]:
    devices = _entries(text) if text.strip() else []
    if not all(map(_DEVICE.fullmatch, devices)) or len(set(devices)) < len(devices):
        raise UsageError(
            f"--gpus cannot be {text!r:.80}.", "List different devices, by index or UUID: --gpus 0,1."
        )
    return tuple(devices)


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",")]
