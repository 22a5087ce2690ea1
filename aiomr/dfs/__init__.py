"""The cluster's replicated store of write-once files, at `aiomr://`. See docs/store.md."""
