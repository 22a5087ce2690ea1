"""The coordinator: turns messages into scheduler events, and the scheduler's commands into I/O."""
