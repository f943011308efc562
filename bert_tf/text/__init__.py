"""Text to word pieces, and word pieces to model-sized windows."""
