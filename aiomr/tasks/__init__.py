"""Running one attempt of one task, synchronously."""
