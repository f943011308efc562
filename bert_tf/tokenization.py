"""The `tokenization` module of Google's BERT code, for programs that were written against it.

It needs no TensorFlow. New code is better served by `bert_tf.load_tokenizer`, which knows the
model's casing and gives offsets.
"""

import collections
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import TypeVar

from bert_tf.text import characters
from bert_tf.text.characters import MAX_WORD_LENGTH, CharacterClass, Translation, class_of
from bert_tf.text.vocabulary import UNK, read_pieces
from bert_tf.text.wordpiece import longest_first

K = TypeVar("K")
V = TypeVar("V")
Path = str | os.PathLike[str]
_BASE = "_L-12_H-768_A-12"
_LARGE = "_L-24_H-1024_A-16"
_IS_LOWER_CASED = {
    **dict.fromkeys([f"uncased{_BASE}", f"uncased{_LARGE}"], True),
    **dict.fromkeys([f"multilingual{_BASE}", f"chinese{_BASE}"], True),
    **dict.fromkeys([f"cased{_BASE}", f"cased{_LARGE}", f"multi_cased{_BASE}"], False),
}
_CLEAN = Translation(
    lambda c: {CharacterClass.DELETED: "", CharacterClass.SPACE: " "}.get(class_of(c), c)
)
_CHINESE_APART = Translation(lambda c: f" {c} " if characters.is_ideograph(c) else c)
_PUNCTUATION_APART = Translation(lambda c: f" {c} " if characters.is_punctuation(c) else c)
_UNACCENTED = Translation(lambda c: "" if class_of(c) is CharacterClass.ACCENT else c)


def validate_case_matches_checkpoint(do_lower_case: bool, init_checkpoint: str | None) -> None:
    """Raises a ValueError if the path names one of Google's releases of the other casing."""
    found = re.search(r"([\w-]+)/bert_model\.ckpt", init_checkpoint or "", re.ASCII)
    if not found:
        return
    needed = _IS_LOWER_CASED.get(found[1])
    if needed not in (None, bool(do_lower_case)):
        raise ValueError(f"{found[1]} needs --do_lower_case={needed}, not {do_lower_case}.")


def convert_to_unicode(text: str | bytes) -> str:
    """Bytes are read as UTF-8, and invalid ones are dropped."""
    if not isinstance(text, str | bytes):
        raise ValueError(f"Unsupported string type: {type(text)}")
    return text if isinstance(text, str) else text.decode(errors="ignore")


printable_text = convert_to_unicode  # They differed only in Python 2.


def load_vocab(vocab_file: Path) -> collections.OrderedDict[str, int]:
    pieces = read_pieces(os.fspath(vocab_file))
    return collections.OrderedDict((piece.strip(), n) for n, piece in enumerate(pieces))


def convert_by_vocab(vocab: Mapping[K, V], items: Iterable[K]) -> list[V]:
    return [vocab[item] for item in items]


def convert_tokens_to_ids(vocab: Mapping[str, int], tokens: Iterable[str]) -> list[int]:
    return convert_by_vocab(vocab, tokens)


def convert_ids_to_tokens(inv_vocab: Mapping[int, str], ids: Iterable[int]) -> list[str]:
    return convert_by_vocab(inv_vocab, ids)


def whitespace_tokenize(text: str) -> list[str]:
    return text.split()


class FullTokenizer:
    """Text to word pieces. Changes to `vocab` or to either of the two steps take effect."""

    def __init__(self, vocab_file: Path, do_lower_case: bool = True) -> None:
        self.vocab = load_vocab(vocab_file)
        self.inv_vocab = {number: piece for piece, number in self.vocab.items()}
        self.basic_tokenizer = BasicTokenizer(do_lower_case)
        self.wordpiece_tokenizer = WordpieceTokenizer(self.vocab)

    def tokenize(self, text: str | bytes) -> list[str]:
        words = self.basic_tokenizer.tokenize(text)
        return [piece for word in words for piece in self.wordpiece_tokenizer.tokenize(word)]

    def convert_tokens_to_ids(self, tokens: Iterable[str]) -> list[int]:
        return convert_by_vocab(self.vocab, tokens)

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return convert_by_vocab(self.inv_vocab, ids)


class BasicTokenizer:
    """Text to words. Its steps keep their private names, because forks override them."""

    def __init__(self, do_lower_case: bool = True) -> None:
        self.do_lower_case = do_lower_case

    def tokenize(self, text: str | bytes) -> list[str]:
        words = self._tokenize_chinese_chars(self._clean_text(convert_to_unicode(text))).split()
        if self.do_lower_case:
            words = [self._run_strip_accents(word.lower()) for word in words]
        return " ".join(part for word in words for part in self._run_split_on_punc(word)).split()

    def _clean_text(self, text: str) -> str:
        return text.translate(_CLEAN)

    def _tokenize_chinese_chars(self, text: str) -> str:
        return text.translate(_CHINESE_APART)

    def _run_strip_accents(self, text: str) -> str:
        return unicodedata.normalize("NFD", text).translate(_UNACCENTED)

    def _run_split_on_punc(self, text: str) -> list[str]:
        return text.translate(_PUNCTUATION_APART).split()

    def _is_chinese_char(self, cp: int) -> bool:
        return characters.is_ideograph(chr(cp))


class WordpieceTokenizer:
    """Words, separated by spaces, to word pieces."""

    def __init__(
        self,
        vocab: Mapping[str, int],
        unk_token: str = UNK,
        max_input_chars_per_word: int = MAX_WORD_LENGTH,
    ) -> None:
        self.vocab = vocab
        self.unk_token = unk_token
        self.max_input_chars_per_word = max_input_chars_per_word

    def tokenize(self, text: str | bytes) -> list[str]:
        pieces = []
        for word in convert_to_unicode(text).split():
            fits = len(word) <= self.max_input_chars_per_word
            found = longest_first(word, self.vocab, len(word)) if fits else []
            pieces += found or [self.unk_token]
        return pieces


# Forks call these three to align labels with tokens.
def _is_whitespace(char: str) -> bool:
    return char in "\t\n\r" or unicodedata.category(char) == "Zs"


def _is_control(char: str) -> bool:
    return char not in "\t\n\r" and unicodedata.category(char) in ("Cc", "Cf")


def _is_punctuation(char: str) -> bool:
    return characters.is_punctuation(char)
