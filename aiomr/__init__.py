"""A fast MapReduce engine for Python. Write a `Job`, then `aiomr submit` it or give it to `aiomr.run`."""

from typing import TYPE_CHECKING

from aiomr.errors import AiomrError, CheckFailed, ClusterError, DataError, JobFailed, UsageError
from aiomr.folds import Fields, Identity, Max, Min, Sum
from aiomr.job import Desc, Job
from aiomr.version import VERSION as __version__  # noqa: F401

if TYPE_CHECKING:
    from aiomr.checker import check
    from aiomr.client.api import Client, connect, run
    from aiomr.client.result import Result
    from aiomr.formats import (
        CSV,
        TSV,
        Dataset,
        FixedRecords,
        InputFormat,
        JSONLines,
        Lines,
        OutputFormat,
        Parquet,
        Records,
        Rows,
        WholeFiles,
    )
    from aiomr.tasks.inputs import Input


__all__ = [
    "CSV",
    "TSV",
    "AiomrError",
    "CheckFailed",
    "Client",
    "ClusterError",
    "DataError",
    "Dataset",
    "Desc",
    "Fields",
    "FixedRecords",
    "Identity",
    "Input",
    "InputFormat",
    "JSONLines",
    "Job",
    "JobFailed",
    "Lines",
    "Max",
    "Min",
    "OutputFormat",
    "Parquet",
    "Records",
    "Result",
    "Rows",
    "Sum",
    "UsageError",
    "WholeFiles",
    "check",
    "connect",
    "run",
]

if not TYPE_CHECKING:
    # Imported on first use, to keep start-up fast. Names not listed here come from aiomr.formats.
    _LAZY_MODULES = {
        "Client": "client.api",
        "check": "checker",
        "connect": "client.api",
        "run": "client.api",
        "Result": "client.result",
        "Input": "tasks.inputs",
    }

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name not in __all__:
            raise AttributeError(f"module 'aiomr' has no attribute {name!r}")
        return getattr(import_module(f"aiomr.{_LAZY_MODULES.get(name, 'formats')}"), name)

    def __dir__() -> list[str]:
        return __all__


del TYPE_CHECKING
