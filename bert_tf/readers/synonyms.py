"""Reads a list of synonyms: a group of words on each line."""

import re

from bert_tf.errors import UserError
from bert_tf.readers.lines import read_lines


def read_synonyms(path: str) -> dict[str, list[str]]:
    """The other words of each lower-cased word's groups."""
    others: dict[str, list[str]] = {}
    for number, line in read_lines(path):
        words = [word.strip().strip('"') for word in re.split("[,;|\t，、]", line)]
        group = list(filter(None, words))
        if len(group) == 1:
            raise UserError(
                f"{path}:{number}: a group needs two or more words, with commas between."
            )
        for word in group:
            rest = [other for other in group if other.lower() != word.lower()]
            if rest:
                others.setdefault(word.lower(), []).extend(rest)
    if not others:
        raise UserError(f"{path} has no synonyms. Write a group on each line: good,fine,decent")
    return others
