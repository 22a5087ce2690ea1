"""Submitting jobs and reading their results."""
