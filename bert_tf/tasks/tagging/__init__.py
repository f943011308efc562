"""A tag for each word: named entities in BIO or its kin, or parts of speech."""
