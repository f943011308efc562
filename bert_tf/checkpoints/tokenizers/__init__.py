"""The files in which models keep their tokenizers."""
