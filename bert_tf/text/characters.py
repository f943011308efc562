"""How the original tokenizer treats each character. Both of our tokenizers are built from this."""

import enum
import string
import unicodedata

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


class Kind(enum.Enum):
    DELETED = enum.auto()
    SPACE = enum.auto()
    ALONE = enum.auto()  # Punctuation and Chinese characters are words by themselves.
    ACCENT = enum.auto()  # Removed when lower-casing, and otherwise a letter.
    LETTER = enum.auto()


def is_ideograph(character: str) -> bool:
    return any(first <= ord(character) <= last for first, last in IDEOGRAPHS)


def kind_of(character: str) -> Kind:
    category = unicodedata.category(character)
    if character in "\t\n\r" or category[0] == "Z":
        return Kind.SPACE
    # A lone surrogate is an invalid byte of the source, which the original drops.
    if character == "\ufffd" or category in ("Cc", "Cf", "Cs"):
        return Kind.DELETED
    if category[0] == "P" or character in string.punctuation or is_ideograph(character):
        return Kind.ALONE
    return Kind.ACCENT if category == "Mn" else Kind.LETTER
