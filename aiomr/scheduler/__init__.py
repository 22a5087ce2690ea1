"""The scheduler: every decision about jobs and tasks, as a state machine with no I/O, clock or randomness."""
