"""A tokenized corpus: one long run of tokens, and where its sentences and documents end.

A token is stored as twice its id, plus 1 if it continues a Chinese word.
"""

import array
import functools
import itertools
import mmap
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import IO, Any, Self

from bert_tf.pretraining.corpus.held_out import END
from bert_tf.text.characters import is_ideograph
from bert_tf.text.scripts import jieba
from bert_tf.text.subwords import ByteRules
from bert_tf.text.tokenizer import Tokenizer

Sentence = array.array | None  # None ends a document.
_FILES = ("tokens", "sentence_ends", "document_ends")
_MAY_BE_CHINESE = re.compile("[\u3400-\ufaff]")


def tokenize(texts: Iterable[str], tokenizer: Tokenizer, segmenter: str) -> list[Sentence]:
    space = " " if isinstance(tokenizer.rules, ByteRules) else ""

    def tokens_of(text: str) -> list[int]:
        # Sentences are joined as ids, so a byte-level vocabulary must see the space between them.
        text = space + text
        if segmenter == "none" or not _MAY_BE_CHINESE.search(text):
            return [2 * number for number in tokenizer.encode(text)]
        words = jieba().cut(text) if segmenter == "jieba" else [text]
        starts = set(itertools.accumulate(map(len, words), initial=0))
        return [
            2 * token.id
            + (
                token.start not in starts
                and all(map(is_ideograph, text[token.start - 1 : token.end]))
            )
            for token in tokenizer.tokenize(text)
        ]

    return [None if text == END else array.array("i", tokens_of(text)) for text in texts]


def _write(sentences: Iterable[Sentence], *outputs: Callable[[array.array], Any]) -> None:
    """Feeds the three arrays of `_FILES`. Empty sentences and empty documents are dropped."""
    add_tokens, add_sentence_end, add_document_end = outputs
    add_sentence_end(array.array("q", [0]))
    add_document_end(array.array("q", [0]))
    tokens = count = closed = 0
    for sentence in itertools.chain(sentences, [None]):
        if sentence:
            tokens += len(sentence)
            count += 1
            add_tokens(sentence)
            add_sentence_end(array.array("q", [tokens]))
        elif sentence is None and count > closed:
            closed = count
            add_document_end(array.array("q", [count]))


class TokenizedCorpus:
    """`documents[n]` is where each sentence of a document starts, and where the last one ends."""

    def __init__(
        self,
        tokens: Callable[[int, int], Sequence[int]],
        sentences: memoryview,
        documents: memoryview,
    ) -> None:
        self.tokens = tokens
        self._sentences = sentences
        self._documents = documents

    @classmethod
    def in_memory(cls, sentences: Iterable[Sentence]) -> Self:
        tokens, *ends = array.array("i"), array.array("q"), array.array("q")
        _write(sentences, tokens.extend, *(values.extend for values in ends))
        return cls(lambda start, end: tokens[start:end], *(memoryview(values) for values in ends))

    @staticmethod
    def save(sentences: Iterable[Sentence], folder: str) -> None:
        paths = [os.path.join(folder, name) for name in _FILES]
        with open(paths[0], "wb") as a, open(paths[1], "wb") as b, open(paths[2], "wb") as c:
            _write(sentences, a.write, b.write, c.write)

    @classmethod
    def on_disk(cls, folder: str) -> Self:
        """Tokens are read as they are needed, so memory does not grow with the corpus."""
        ends = []
        for name in _FILES[1:]:
            with open(os.path.join(folder, name), "rb") as file:
                ends.append(memoryview(mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)).cast("q"))
        tokens = open(os.path.join(folder, _FILES[0]), "rb", buffering=0)  # noqa: SIM115
        return cls(functools.partial(read_array, tokens, "i"), *ends)

    def __len__(self) -> int:
        return len(self._documents) - 1

    def __getitem__(self, number: int) -> Sequence[int]:
        return self._sentences[self._documents[number] : self._documents[number + 1] + 1]

    @property
    def counts(self) -> dict[str, int]:
        sizes = {"documents": len(self), "sentences": len(self._sentences) - 1}
        return sizes | {"corpus_tokens": self._sentences[-1]}


def read_array(file: IO[bytes], kind: str, start: int, end: int) -> Sequence[int]:
    size = 4 if kind == "i" else 8
    return array.array(kind, os.pread(file.fileno(), size * (end - start), size * start))
