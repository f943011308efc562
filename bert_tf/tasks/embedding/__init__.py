"""Vectors for a text or for its tokens, and their training from texts that belong together."""
