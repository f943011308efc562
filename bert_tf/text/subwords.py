"""The splitting of BERT's relatives: byte-level BPE and SentencePiece.

The SentencePiece library does both, since TF Serving links it too. Its BPE joins the pair whose
result ranks first, which for a learned list of merges is the same as applying them in order.
"""

import dataclasses
import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import sentencepiece

from bert_tf.text.characters import (
    SPACES,
    CharacterClass,
    Translation,
    class_of,
    is_ideograph,
    literal,
    ranges,
)
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.wordpiece import CACHED_WORDS, Span

WORD_START = "▁"
QUOTES = "``|''"
FILLER = "\x01"  # The usual models drop it.
# SentencePiece joins these Indic, Korean and Japanese letters to a mark or a vowel after them, and
# transformers does not. A filler keeps them apart.
UNJOINED = "[\u0900-\u11ff\u3040-\u30ff\uac00-\ud7a3\uff66-\uff9f]"
NUL = "\ufdd0"  # Stands for U+0000, at which some ops stop. No model knows either.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(0x100) if byte not in _VISIBLE]
# The character that stands for each byte in a byte-level vocabulary.
BYTE_LETTERS = [chr(b if b in _VISIBLE else 0x100 + _HIDDEN.index(b)) for b in range(0x100)]
_BYTES = {ord(letter): byte for byte, letter in enumerate(BYTE_LETTERS)}
_SURROGATES = re.compile("[\ud800-\udfff]")  # Invalid bytes of the source, which are dropped.
_UNMARKED = Translation(lambda c: "" if is_mark(c) else c)


def is_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


class SentencePieceVocabulary(Vocabulary):
    def text_of(self, number: int) -> str:
        return self.pieces[number].replace(WORD_START, " ")

    def shown(self, number: int) -> str:
        text = self.text_of(number).strip()
        return text if text and "\ufffd" not in text else self.pieces[number]

    @functools.cached_property
    def continues(self) -> list[bool]:
        added = {token.id for token in self.added}
        starts = (self.text_of(number)[:1] for number in range(len(self)))
        return [
            (start.isalnum() or start == "\ufffd") and not is_ideograph(start) and n not in added
            for n, start in enumerate(starts)
        ]


class ByteVocabulary(SentencePieceVocabulary):
    def text_of(self, number: int) -> str:
        """Part of a character is U+FFFD."""
        if number >= self.own_size:
            return self.pieces[number]
        data = self.pieces[number].translate(_BYTES).encode("latin-1", "replace")
        return data.decode(errors="replace")


@dataclasses.dataclass(frozen=True)
class SubwordRules:
    model: bytes = dataclasses.field(repr=False)  # SentencePiece's, with the vocabulary's ids.
    # What it was made from, under transformers' names, to be written out again.
    files: Mapping[str, bytes] = dataclasses.field(repr=False)
    config: Mapping[str, Any] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class ByteRules(SubwordRules):
    add_prefix_space: bool = False
    composes: bool = False  # Texts are put in Unicode's form NFC.

    def splitter(self, vocabulary: Vocabulary, do_lower_case: bool) -> "BytePairs":
        return BytePairs(self)


@dataclasses.dataclass(frozen=True)
class SentencePieceRules(SubwordRules):
    """What is done to a text before the model's own normalisation."""

    drops_filler: bool = False
    joins_quotes: bool = False  # `` and '' become ".
    strip_accents: bool = False
    spaces: str = ""  # Characters that become a space.
    trimmed: str = ""  # Characters that are dropped at the end of a text.
    last_space: str = ""  # A pattern for the end of a text that gets a token of its own.

    def splitter(self, vocabulary: Vocabulary, do_lower_case: bool) -> "SentencePieces":
        return SentencePieces(
            self, do_lower_case, vocabulary.ids.get(WORD_START, vocabulary.unk_id)
        )


@functools.cache
def word_patterns() -> tuple[str, str]:
    """Two patterns that together find GPT-2's words.

    GPT-2's one pattern looks ahead, which RE2 cannot. So the first of these cuts the text into
    chunks, leaving the last of several spaces to the word after it, and the second cuts a chunk.
    """
    classes = ranges(lambda c: unicodedata.category(c)[0])
    spaces = literal(SPACES)
    letters = classes["L"]
    digits = classes["N"]
    kinds = f" ?[{letters}]+| ?[{digits}]+| ?[^{spaces}{letters}{digits}]+"
    return f"[{spaces}]?[^{spaces}]+", f"'(?:[stmd]|re|ve|ll)|{kinds}|[{spaces}]+"


@functools.cache
def _composable() -> str:
    """A character with the marks, or the Korean vowel and final, that NFC may join to it."""
    return f".[{ranges(is_mark)[True]}\u1161-\u1175\u11a8-\u11c2]+"


class BytePairs:
    strips_accents = False

    def __init__(self, rules: ByteRules) -> None:
        self.rules = rules
        self.joined = _composable() if rules.composes else None
        self._model = sentencepiece.SentencePieceProcessor(model_proto=rules.model)
        self._chunks, self._words = (re.compile(f"({pattern})") for pattern in word_patterns())
        self._chunk_ids: Callable[[str], tuple[int, ...]]
        self._chunk_ids = functools.lru_cache(CACHED_WORDS)(self._split_chunk)

    def normalise(self, text: str) -> str:
        text = _SURROGATES.sub("", text)
        return unicodedata.normalize("NFC", text) if self.rules.composes else text

    def is_dropped_accent(self, character: str) -> bool:
        return False

    def ids(self, normalised: str) -> list[int]:
        chunks = self._chunks.split(self._prefix(normalised) + normalised)
        return list(itertools.chain.from_iterable(map(self._chunk_ids, chunks)))

    def spans(self, normalised: str) -> Iterator[Span]:
        """A token that holds part of a character spans all of it."""
        prefix_size = len(self._prefix(normalised))
        places = [0] * prefix_size  # For each byte, the place of its character in the text.
        places += [place for place, c in enumerate(normalised) for _ in c.encode()]
        ids = self.ids(normalised)
        sizes = (len(self._model.id_to_piece(number)) for number in ids)
        edges = list(itertools.accumulate(sizes, initial=0))
        starts = [places[edge] for edge in edges[:-1]]
        # A token that is only the added space spans nothing.
        ends = [places[edge - 1] + 1 if edge > prefix_size else 0 for edge in edges[1:]]
        return _in_words(normalised, zip(ids, starts, ends, strict=True))

    def _prefix(self, text: str) -> str:
        return " " if self.rules.add_prefix_space and text[:1] not in ("", " ") else ""

    def _split_chunk(self, chunk: str) -> tuple[int, ...]:
        words = (word.encode().decode("latin-1") for word in self._words.findall(chunk))
        return tuple(n for word in words for n in self._model.encode(word.translate(BYTE_LETTERS)))


class SentencePieces:
    def __init__(self, rules: SentencePieceRules, do_lower_case: bool, space_id: int) -> None:
        self.rules = rules
        self.do_lower_case = do_lower_case
        self.space_id = space_id
        self.strips_accents = rules.strip_accents
        self.joined = QUOTES if rules.joins_quotes else None
        self._model = sentencepiece.SentencePieceProcessor(model_proto=rules.model)
        self._spaces = dict.fromkeys(map(ord, rules.spaces), " ")
        self._last_space = re.compile(rules.last_space + r"\Z") if rules.last_space else None

    def normalise(self, text: str) -> str:
        text = _SURROGATES.sub("", text).replace("\0", NUL)
        if self.rules.joins_quotes:
            text = re.sub(QUOTES, '"', text)
        if self.strips_accents:
            text = unicodedata.normalize("NFKD", text).translate(_UNMARKED)
        if self.do_lower_case:
            text = text.replace("Σ", "σ").lower()
        if self.rules.drops_filler:
            text = re.sub(UNJOINED, rf"\g<0>{FILLER}", text)
        return text.translate(self._spaces).rstrip(self.rules.trimmed)

    def is_dropped_accent(self, character: str) -> bool:
        return self.strips_accents and is_mark(character)

    def ids(self, normalised: str) -> list[int]:
        return self._model.encode(normalised) + self._last(normalised)

    def spans(self, normalised: str) -> Iterator[Span]:
        found = self._model.encode_as_offset_mapping(normalised)
        spans = [(n, *offsets) for n, offsets in zip(found["ids"], found["offsets"], strict=True)]
        spans += [(n, len(normalised), len(normalised)) for n in self._last(normalised)]
        return _in_words(normalised, spans)

    def _last(self, text: str) -> list[int]:
        return [self.space_id] if self._last_space and self._last_space.search(text) else []


def _in_words(text: str, spans: Iterable[tuple[int, int, int]]) -> Iterator[Span]:
    """Leaves the spaces out of the tokens' spans, and takes words to start where BERT's do."""
    blank = (CharacterClass.SPACE, CharacterClass.DELETED)
    reached = 0
    for number, start, end in spans:
        while start < end and class_of(text[start]) in blank:
            start += 1
        opens = reached <= start < end and _starts_word(text, start)
        yield number, start, end, opens
        reached = end


def _starts_word(text: str, place: int) -> bool:
    if class_of(text[place]) is CharacterClass.ALONE:
        return True
    for earlier in reversed(range(place)):
        before = class_of(text[earlier])
        if before is not CharacterClass.DELETED:
            return before in (CharacterClass.SPACE, CharacterClass.ALONE)
    return True
