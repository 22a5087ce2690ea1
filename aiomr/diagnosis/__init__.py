"""Performance advice from a finished job's reports. Pure: no I/O, clock or user code."""
