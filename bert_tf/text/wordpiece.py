"""The two steps of Google's BERT code: text to words, and words to the longest word pieces."""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping

from bert_tf.text.characters import MAX_WORD_LENGTH, CharacterClass, Translation, class_of
from bert_tf.text.vocabulary import Vocabulary

CACHED_WORDS = 1 << 16
# A token's id, its start and end in characters, and whether it is the first of a word.
Span = tuple[int, int, int, bool]


@dataclasses.dataclass(frozen=True)
class WordRules:
    """The defaults are those of Google's BERT code."""

    strip_accents: bool | None = None  # None follows lower-casing.
    split_chinese: bool = True
    max_word_length: int = MAX_WORD_LENGTH
    like_transformers: bool = False  # It has no final sigma, and drops private-use characters.

    def splitter(self, vocabulary: Vocabulary, do_lower_case: bool) -> "WordPiece":
        return WordPiece(vocabulary, do_lower_case, self)


class WordPiece:
    joined: str | None = None

    def __init__(self, vocabulary: Vocabulary, do_lower_case: bool, rules: WordRules) -> None:
        self.vocabulary = vocabulary
        self.do_lower_case = do_lower_case
        self.rules = rules
        self.strips_accents = do_lower_case if rules.strip_accents is None else rules.strip_accents
        self._longest_piece = max(map(len, vocabulary.own_ids))
        self._clean = Translation(self._cleaned)
        self._space = Translation(self._spaced)
        self._word_ids: Callable[[str], tuple[int, ...]]
        self._word_ids = functools.lru_cache(CACHED_WORDS)(self._split_word)

    def normalise(self, text: str) -> str:
        """The normalised text, with a space between every two words."""
        text = text.translate(self._clean)
        if self.do_lower_case:
            text = text.lower()
        if self.strips_accents:
            text = unicodedata.normalize("NFD", text)
        return text.translate(self._space)

    def is_dropped_accent(self, character: str) -> bool:
        return self.strips_accents and unicodedata.category(character) == "Mn"

    def ids(self, normalised: str) -> list[int]:
        return list(itertools.chain.from_iterable(map(self._word_ids, normalised.split())))

    def spans(self, normalised: str) -> Iterator[Span]:
        pieces = self.vocabulary.pieces
        unknown = self.vocabulary.unk_id
        for word in re.finditer(r"\S+", normalised):
            start = word.start()
            for number in self._word_ids(word[0]):
                opens = start == word.start()
                size = len(pieces[number].strip()) - (0 if opens else len("##"))
                end = word.end() if number == unknown else start + size
                yield number, start, end, opens
                start = end

    def _cleaned(self, character: str) -> str:
        if self.rules.like_transformers and unicodedata.category(character) == "Co":
            return ""
        if self.rules.like_transformers and self.do_lower_case and character == "Σ":
            return "σ"
        return {CharacterClass.DELETED: "", CharacterClass.SPACE: " "}.get(
            class_of(character), character
        )

    def _spaced(self, character: str) -> str:
        if class_of(character, self.rules.split_chinese) is CharacterClass.ALONE:
            return f" {character} "
        return "" if self.is_dropped_accent(character) else character

    def _split_word(self, word: str) -> tuple[int, ...]:
        known = self.vocabulary.own_ids
        fits = len(word) <= self.rules.max_word_length
        pieces = longest_first(word, known, self._longest_piece) if fits else []
        return tuple(map(known.__getitem__, pieces)) or (self.vocabulary.unk_id,)


def longest_first(word: str, known: Mapping[str, int], longest: int) -> list[str]:
    """Takes the longest known prefix again and again. No pieces at all, if that fails."""
    pieces = []
    start = 0
    while start < len(word):
        prefix = "##" if start else ""
        for end in range(min(len(word), start + longest), start, -1):
            piece = prefix + word[start:end]
            if piece in known:
                break
        else:
            return []
        pieces.append(piece)
        start = end
    return pieces
