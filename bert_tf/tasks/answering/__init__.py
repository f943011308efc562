"""The answer to a question in a passage, as Google's SQuAD script finds it."""
