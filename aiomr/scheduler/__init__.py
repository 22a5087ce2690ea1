"""Every decision about jobs, tasks and attempts, as a state machine with no I/O, clock or randomness."""
