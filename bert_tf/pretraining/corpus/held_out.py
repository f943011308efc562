"""Sets passages of a corpus aside by a hash of their text, so that copies stay on one side."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

END = ""  # In a stream of sentences, the end of a document.
_PASSAGE_CHARACTERS = 10_000  # A longer document, such as a book, has several passages.


class Passage(NamedTuple):
    sentences: list[str]
    ends_document: bool

    @property
    def lot(self) -> float:
        """Between 0 and 1. The lowest are held out."""
        text = "\n".join(self.sentences).encode(errors="ignore")
        return int.from_bytes(hashlib.blake2b(text, digest_size=6).digest()) / 2**48


def passages(sentences: Iterable[str]) -> Iterator[Passage]:
    gathered: list[str] = []
    size = 0
    for sentence in sentences:
        if gathered and (sentence == END or size >= _PASSAGE_CHARACTERS):
            yield Passage(gathered, sentence == END)
            gathered, size = [], 0
        if sentence != END:
            gathered.append(sentence)
            size += len(sentence)
    if gathered:
        yield Passage(gathered, True)


class Part(NamedTuple):
    """The passages that are held out, or else the others."""

    fraction: float
    is_held_out: bool = False

    def of(self, sentences: Iterable[str]) -> Iterator[str]:
        if not self.fraction:
            yield from sentences
            return
        for passage in passages(sentences):
            is_taken = (passage.lot < self.fraction) == self.is_held_out
            if is_taken:
                yield from passage.sentences
            if passage.ends_document or not is_taken:
                yield END


WHOLE = Part(0.0)
