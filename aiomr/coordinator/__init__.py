"""The coordinator: a thin shell that turns messages into events, and commands into I/O."""
