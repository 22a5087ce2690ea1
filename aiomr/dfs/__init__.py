"""The cluster's replicated store of write-once files. See docs/store.md.

`catalog` makes every decision, with no I/O, clock or randomness. `chunks` and `disk` are a worker's files,
and `client` is the blocking way in.
"""
