"""Tokenizing, windows and decoding as ops, which a SavedModel needs to take raw text."""
