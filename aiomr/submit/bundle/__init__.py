"""Packing a job's code, local modules and side data into the bundle that workers fetch."""
