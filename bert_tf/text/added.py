"""Finds added tokens in a text as transformers does: the leftmost match, and there the longest."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping

from bert_tf.text.characters import SPACES, literal
from bert_tf.text.vocabulary import AddedToken
from bert_tf.text.wordpiece import Span


class AddedTokenFinder:
    """`tokens` are keyed by the text to look for."""

    def __init__(self, tokens: Mapping[str, AddedToken]) -> None:
        self.tokens = {text: tokens[text] for text in sorted(tokens, key=len, reverse=True) if text}
        self.pattern = "|".join(map(literal, self.tokens))
        self._regex = re.compile(f"({self.pattern})")

    def ids(self, text: str, split: Callable[[str], list[int]]) -> list[int]:
        """`split` is for the text between the tokens."""
        if not self.tokens:
            return split(text)
        ids = []
        for _, part, token in self._parts(text):
            ids += [token.id] if token else split(part)
        return ids

    def spans(self, text: str, split: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
        return self._spans(text, split) if self.tokens else iter(split(text))

    def _spans(self, text: str, split: Callable[[str], Iterable[Span]]) -> Iterator[Span]:
        for offset, part, token in self._parts(text):
            if token:  # Normalising may have put spaces round it, which stand for no text.
                start = offset + len(part) - len(part.lstrip(" "))
                end = offset + len(part.rstrip(" "))
                yield token.id, start, max(start, end), start < end
            else:
                for number, start, end, opens in split(part):
                    yield number, offset + start, offset + end, opens

    def _parts(self, text: str) -> Iterator[tuple[int, str, AddedToken | None]]:
        """Where each part of the text starts, the part, and the added token that it is, if any."""
        parts = self._regex.split(text)  # Every second part is an added token.
        tokens = [self.tokens[part] if n % 2 else None for n, part in enumerate(parts)]
        befores = [None, *tokens[:-1]]
        afters = [*tokens[1:], None]
        end = 0
        for before, part, token, after in zip(befores, parts, tokens, afters, strict=True):
            end += len(part)
            # An added token may take in the spaces beside it.
            if before and before.rstrip:
                part = part.lstrip(SPACES)
            start = end - len(part)
            if after and after.lstrip:
                part = part.rstrip(SPACES)
            if part:
                yield start, part, token
