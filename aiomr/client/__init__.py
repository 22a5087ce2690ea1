"""The Python API: the client, its session and the results that it returns."""
