"""Exports, and the ways to run them."""
