"""The store's blocking client, which commands and tasks use."""
