"""The original's WordPiece tokenizer, with character offsets."""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple

from bert_tf.text.characters import MAX_WORD_LENGTH, Kind, kind_of
from bert_tf.text.vocabulary import UNK, Vocabulary

_CACHED_WORDS = 1 << 16


class Token(NamedTuple):
    """A word piece. `text[start:end]` is the raw text that it came from."""

    piece: str
    id: int
    start: int
    end: int


class _Translation(dict[int, str]):
    """A table for `str.translate` that fills itself as characters are met."""

    def __init__(self, rules: dict[Kind, str]) -> None:
        self._rules = rules

    def __missing__(self, code: int) -> str:
        self[code] = self._rules.get(kind_of(chr(code)), "{}").format(chr(code))
        return self[code]


_CLEAN = _Translation({Kind.DELETED: "", Kind.SPACE: " "})
_SPLIT = _Translation({Kind.ALONE: " {} "})
_SPLIT_UNACCENTED = _Translation({Kind.ALONE: " {} ", Kind.ACCENT: ""})


class Tokenizer:
    """Splits text into the ids that Google's BERT was trained on."""

    def __init__(self, vocabulary: Vocabulary, do_lower_case: bool = True) -> None:
        self.vocabulary = vocabulary
        self.do_lower_case = do_lower_case
        self._longest_piece = max(map(len, vocabulary.ids))
        self._word_ids: Callable[[str], tuple[int, ...]]
        self._word_ids = functools.lru_cache(_CACHED_WORDS)(self._split_word)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.do_lower_case)

    def words(self, text: str) -> list[str]:
        """The normalised words of a text, before they are cut into pieces."""
        return self._spaced(text).split()

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without [CLS] and [SEP]."""
        return list(itertools.chain.from_iterable(map(self._word_ids, self.words(text))))

    def tokenize(self, text: str) -> list[Token]:
        """The same ids as `encode`, each with its piece and its place in the raw text."""
        # Normalising is done on the whole text, since a sigma's case depends on its neighbours,
        # but each raw character accounts for a fixed number of normalised ones.
        origins = [place for place, raw in enumerate(text) for _ in self._spaced(raw)]
        tokens = []
        for word in re.finditer(r"\S+", self._spaced(text)):
            start = word.start()
            for number in self._word_ids(word[0]):
                piece = self.vocabulary.pieces[number].strip()
                end = word.end() if piece == UNK else start + len(piece.removeprefix("##"))
                raw_end = origins[end - 1] + 1
                while raw_end < len(text) and self._is_dropped_accent(text[raw_end]):
                    raw_end += 1
                tokens.append(Token(piece, number, origins[start], raw_end))
                start = end
        return tokens

    def _is_dropped_accent(self, character: str) -> bool:
        return self.do_lower_case and kind_of(character) is Kind.ACCENT

    def _spaced(self, text: str) -> str:
        """The normalised text, with a space between every two words."""
        text = text.translate(_CLEAN)
        if self.do_lower_case:
            return unicodedata.normalize("NFD", text.lower()).translate(_SPLIT_UNACCENTED)
        return text.translate(_SPLIT)

    def _split_word(self, word: str) -> tuple[int, ...]:
        """Takes the longest known prefix again and again."""
        known = self.vocabulary.ids
        if len(word) > MAX_WORD_LENGTH:
            return (known[UNK],)
        ids, start, prefix = [], 0, ""
        while start < len(word):
            for end in range(min(len(word), start + self._longest_piece), start, -1):
                if (number := known.get(prefix + word[start:end])) is not None:
                    break
            else:
                return (known[UNK],)
            ids.append(number)
            start, prefix = end, "##"
        return tuple(ids)
