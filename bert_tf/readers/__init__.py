"""Sources to rows, and rows to Examples. Nothing here imports TensorFlow."""
