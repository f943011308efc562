"""Puts a text into a sentence with a gap, which the masked language model fills with a label."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Self

from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import MASK

TEXT, PAIR = "{text}", "{text_pair}"


@dataclasses.dataclass(frozen=True)
class Prompt:
    template: str
    words: Sequence[str]  # One for each label.
    parts: Sequence[str | Sequence[int]]  # TEXT, PAIR, or ids.
    word_ids: Sequence[Sequence[int]]
    mask_id: int

    @classmethod
    def of(cls, template: str, words: Sequence[str], tokenizer: Tokenizer) -> Self:
        """The gap gets one [MASK] for each token of the longest word."""
        vocabulary = tokenizer.vocabulary
        space = " " if f" {MASK}" in template else ""
        word_ids = [tokenizer.encode(space + word) for word in words]
        mask = vocabulary.mask_id
        if mask is None:
            raise UserError(f"The vocabulary has no {MASK}, so this model cannot take --prompt.")
        for word, ids in zip(words, word_ids, strict=True):
            if not ids or vocabulary.unk_id in ids or word_ids.count(ids) > 1:
                raise UserError(
                    f"The label word {word!r} is unknown to the model, or serves two labels. "
                    "Give others in --label_words."
                )
        gap = [mask] * max(map(len, word_ids))
        parts: list[str | Sequence[int]] = []
        for part in re.split(r"(\{text\}|\{text_pair\}|\[MASK\](?: *\[MASK\])*)", template):
            # Where tokens hold spaces, a space belongs to the word after it.
            ids = gap if MASK in part else tokenizer.encode(part.rstrip())
            parts.append(part if part in (TEXT, PAIR) else ids)
        return cls(template, list(words), list(filter(None, parts)), word_ids, mask)

    def __len__(self) -> int:
        return sum(len(part) for part in self.parts if not isinstance(part, str))

    def fill(self, first: list[int], second: list[int]) -> list[int]:
        texts = {TEXT: first, PAIR: second}
        parts = (texts[part] if isinstance(part, str) else part for part in self.parts)
        return list(itertools.chain.from_iterable(parts))


def label_words(given: Sequence[str]) -> dict[str, str]:
    """By label. An entry is `label=word`, or just a word that is also the label."""
    parts = (entry.rpartition("=") for entry in given)
    return {(label or word).strip(): word.strip() for label, _, word in parts}


def word_for_each(labels: Sequence[str], words: dict[str, str]) -> Sequence[str]:
    if words.keys() == set(labels):
        return [words[label] for label in labels]
    if len(words) == len(labels) and all(label == word for label, word in words.items()):
        return list(words)
    if words:
        raise UserError(f"--label_words needs one word for each of {', '.join(labels)}.")
    return labels
