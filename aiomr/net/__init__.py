"""Connections: addresses, TLS, framing, pooling and the transfer of files."""
