"""The coordinator's read-only web page, its metrics and its health route."""
