"""Text to tokens, with character offsets: added tokens first, then the model's own splitting."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Protocol

from bert_tf.text.added import AddedTokenFinder
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.wordpiece import CACHED_WORDS, Span, WordRules

_GOOGLE_RULES = WordRules()
_SPARE_TOKENS = 256  # A cut changes only the tokens of its own word, and no word has so many.
_LONG_TOKEN = 16  # In characters or bytes.


class Reach(NamedTuple):
    """If so much of a text's end gives so many tokens, a cut there leaves the wanted ones alone."""

    size: int
    tokens: int

    @classmethod
    def of(cls, wanted: int) -> "Reach":
        return cls(_LONG_TOKEN * (wanted + _SPARE_TOKENS), wanted + _SPARE_TOKENS)


class Token(NamedTuple):
    """`piece` is its entry in the vocabulary, and `text[start:end]` the raw text it came from."""

    piece: str
    id: int
    start: int
    end: int


class Splitter(Protocol):
    """WordPiece, byte-level BPE or SentencePiece."""

    strips_accents: bool
    joined: str | None  # A pattern for raw characters that are normalised together, as one unit.

    def normalise(self, text: str) -> str:
        """Each raw character, or unit, must account for a fixed number of normalised ones."""

    def is_dropped_accent(self, character: str) -> bool: ...

    def ids(self, normalised: str) -> list[int]: ...

    def spans(self, normalised: str) -> Iterable[Span]: ...


class Rules(Protocol):
    def splitter(self, vocabulary: Vocabulary, do_lower_case: bool) -> Splitter: ...


class Tokenizer:
    """Splits text into the ids that a model was trained on. By default, as Google's BERT does."""

    def __init__(
        self, vocabulary: Vocabulary, do_lower_case: bool = True, rules: Rules = _GOOGLE_RULES
    ) -> None:
        self.vocabulary = vocabulary
        self.do_lower_case = do_lower_case
        self.rules = rules
        self.splitter = rules.splitter(vocabulary, do_lower_case)
        normalise = self.splitter.normalise
        added = vocabulary.added
        self.in_raw = AddedTokenFinder({t.content: t for t in added if not t.normalized})
        self.in_normalised = AddedTokenFinder(
            {normalise(t.content): t for t in added if t.normalized}
        )
        joined = self.splitter.joined
        self._units = re.compile(f"(?s){joined}|.").findall if joined else list
        # What each unit becomes inside a text. At the end, a space may be dropped.
        self._normalised = functools.lru_cache(CACHED_WORDS)(
            lambda unit: normalise(unit + "x")[:-1]
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary, self.do_lower_case, self.rules)

    def with_vocabulary(self, vocabulary: Vocabulary) -> "Tokenizer":
        return Tokenizer(vocabulary, self.do_lower_case, self.rules)

    def words(self, text: str) -> list[str]:
        """The normalised words of a text, before they are cut into tokens."""
        return self.splitter.normalise(text).split()

    def encode(self, text: str) -> list[int]:
        """The ids of a text, without [CLS] and [SEP]."""
        return self.in_raw.ids(text, self._ids)

    def encode_ends(self, text: str, count: int) -> list[int]:
        """Starts and ends with `count` ids of `encode`. A long text's middle is not read."""
        size, tokens = Reach.of(count)
        if len(text) > 2 * size:
            first, last = self.encode(text[:size]), self.encode(text[-size:])
            if min(len(first), len(last)) >= tokens:
                return first[:count] + last[-count:]
        return self.encode(text)

    def tokenize(self, text: str) -> list[Token]:
        """The same ids as `encode`, each with its name and its place in the raw text."""
        pieces = self.vocabulary.pieces
        return [Token(pieces[n].strip(), n, start, end) for n, start, end, _ in self.spans(text)]

    def spans(self, text: str) -> Iterator[Span]:
        return self.in_raw.spans(text, self._spans)

    def _ids(self, text: str) -> list[int]:
        return self.in_normalised.ids(self.splitter.normalise(text), self.splitter.ids)

    def _spans(self, text: str) -> Iterator[Span]:
        # Normalising is done on the whole text, since a sigma's case depends on its neighbours.
        splitter = self.splitter
        normalised = splitter.normalise(text)
        units = self._units(text)
        places = list(itertools.accumulate(map(len, units), initial=0))
        # For each normalised character, the unit that it came from.
        origins = [n for n, became in enumerate(map(self._normalised, units)) for _ in became]
        origins.append(len(units))
        for number, start, end, opens in self.in_normalised.spans(normalised, splitter.spans):
            raw_end = places[origins[end - 1] + 1 if end > start else origins[start]]
            while end > start and raw_end < len(text) and splitter.is_dropped_accent(text[raw_end]):
                raw_end += 1
            yield number, places[origins[start]], raw_end, opens


def split_alike(*tokenizers: Tokenizer) -> bool:
    """Whether their models can read each other's ids."""
    first, *rest = (
        (t.vocabulary.ids, t.do_lower_case, t.splitter.strips_accents) for t in tokenizers
    )
    return all(other == first for other in rest)
