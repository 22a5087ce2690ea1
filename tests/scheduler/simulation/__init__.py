"""The real scheduler, driven from a seed in simulated time, among model workers."""
