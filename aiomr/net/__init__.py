"""Typed messages, framing and TLS."""
