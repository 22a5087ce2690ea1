"""The worker: a daemon that runs attempts in task processes, and serves and fetches runs."""
