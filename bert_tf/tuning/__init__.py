"""Choosing among settings: the auto recipe, folds and trials."""
