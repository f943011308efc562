"""bert-tf's own contenders. They run the real commands and the public API."""
