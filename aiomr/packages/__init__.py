"""Installed packages, the requirements of jobs, their environments, and the wheels that carry them."""
