"""The peers, each with its best ordinary settings."""
