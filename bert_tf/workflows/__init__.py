"""Whole jobs, from files to an output folder: what the commands and the Python API run."""
