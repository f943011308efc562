"""Ways to train better. Each gives the trainer a function, so the trainer knows none by name."""
