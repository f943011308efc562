"""How Google's BERT code treats each character. Our tokenizers in Python and in ops both use it."""

import enum
import itertools
import string
import unicodedata
from collections.abc import Callable, Hashable
from typing import TypeVar

MAX_WORD_LENGTH = 200  # In code points. A longer word is one [UNK].
IDEOGRAPHS = (
    (0x4E00, 0x9FFF),
    (0x3400, 0x4DBF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B73F),
    (0x2B740, 0x2B81F),
    (0x2B820, 0x2CEAF),
    (0xF900, 0xFAFF),
    (0x2F800, 0x2FA1F),
)
# Unicode's White_Space. Python's own idea of a space has four more, and RE2's far fewer.
SPACES = "".join(c for c in map(chr, range(0x3001)) if c.isspace() and not "\x1c" <= c <= "\x1f")
# The other planes hold only private and unassigned code points.
_PLANES = (range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0xF0000))
K = TypeVar("K", bound=Hashable)


class CharacterClass(enum.Enum):
    DELETED = enum.auto()
    SPACE = enum.auto()
    ALONE = enum.auto()  # Punctuation and Chinese characters are words by themselves.
    ACCENT = enum.auto()  # Removed when stripping accents, and otherwise a letter.
    LETTER = enum.auto()


def is_ideograph(character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in IDEOGRAPHS)


def is_punctuation(character: str) -> bool:
    return unicodedata.category(character)[0] == "P" or character in string.punctuation


def class_of(character: str, split_chinese: bool = True) -> CharacterClass:
    category = unicodedata.category(character)
    if character in "\t\n\r" or category[0] == "Z":
        return CharacterClass.SPACE
    # A lone surrogate is an invalid byte of the source, which Google's code drops.
    if character == "\ufffd" or category in ("Cc", "Cf", "Cs"):
        return CharacterClass.DELETED
    if is_punctuation(character) or (split_chinese and is_ideograph(character)):
        return CharacterClass.ALONE
    return CharacterClass.ACCENT if category == "Mn" else CharacterClass.LETTER


def ranges(classify: Callable[[str], K]) -> dict[K, str]:
    """The characters of each class, as they stand between `[` and `]` for both `re` and RE2."""
    found: dict[K, str] = {}
    for plane in _PLANES:
        for key, run in itertools.groupby(map(chr, plane), classify):
            characters = list(run)
            found[key] = found.get(key, "") + f"{literal(characters[0])}-{literal(characters[-1])}"
    return found


def literal(text: str) -> str:
    """A pattern for just this text, for both `re` and RE2."""
    return "".join(rf"\x{ord(c):02X}" if c.isascii() and not c.isalnum() else c for c in text)


class Translation(dict[int, str]):
    """A table for `str.translate` that fills itself as characters are met."""

    def __init__(self, replace: Callable[[str], str]) -> None:
        self._replace = replace

    def __missing__(self, code: int) -> str:
        self[code] = self._replace(chr(code))
        return self[code]
