"""Ways to train better. Each is a function that the loop knows only by its shape."""
