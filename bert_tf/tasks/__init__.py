"""What is learned: each task is a head, a loss, a decoding and a score."""
