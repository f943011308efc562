"""A label, several, or a number, for a text or a pair of texts."""
