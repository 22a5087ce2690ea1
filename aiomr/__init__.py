"""A fast MapReduce engine for Python."""

from aiomr.errors import AiomrError, CheckFailed, JobFailed, UsageError
from aiomr.job import Desc, Job

__version__ = "0.1.0"
