"""One backend for each kind of URL."""
