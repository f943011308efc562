"""What is learned. Each task has a folder, and a row in `table.py`."""
