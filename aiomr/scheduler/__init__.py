"""Every decision about jobs, tasks and attempts, as a state machine with no I/O, clock or randomness."""

from aiomr.scheduler.entries import Entry
from aiomr.scheduler.scheduler import Scheduler

__all__ = ["Entry", "Scheduler"]
