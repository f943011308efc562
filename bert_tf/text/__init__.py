"""Text to tokens, and tokens to model-sized windows, in Python and NumPy."""
