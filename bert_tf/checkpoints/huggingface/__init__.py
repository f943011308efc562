"""Folders of transformers and of sentence-transformers."""
