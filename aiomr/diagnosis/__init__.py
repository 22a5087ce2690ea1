"""What a finished job's reports say about how to make it faster. Pure: no I/O, clock or user code."""
