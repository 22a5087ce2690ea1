"""The cluster's replicated store, at `aiomr://`. See docs/store.md."""
