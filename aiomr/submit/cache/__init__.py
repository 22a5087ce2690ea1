"""The client's side of the cache: what a job's work depends on, and a plan that reuses earlier work."""
