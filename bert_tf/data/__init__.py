"""Files to examples, and windows to packed batches."""
