"""Where words begin and end, also in scripts that put no spaces between them. No vocabulary."""

import functools
import itertools
import logging
import re
import unicodedata
import warnings
from collections.abc import Sequence
from typing import Any

from bert_tf.text.characters import is_ideograph

# These scripts have no spaces, so `WORD` takes them character by character: Thai and Lao, kana, and
# Chinese characters.
_BY_CHARACTER = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # \w lacks them.
# A word as a reader sees it. Any other character but a space stands alone.
WORD = re.compile(rf"(?:[^\W{_BY_CHARACTER}]|[{_MARKS}])+|\S")

# Thai and Lao, Burmese, Khmer, and Chinese and Japanese with their punctuation.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff"
    "\uff00-\uff9f\U00020000-\U0003ffff]"
)
_HANGUL = re.compile("[가-힣]")
_KANA = re.compile("[ぁ-ヺ]")
# What Korean attaches to the end of a noun.
_PARTICLE = re.compile(
    "(에서|에게|한테|께서|부터|까지|으로|처럼|보다|이랑|이나|이다|입니다|[은는이가을를에의와과도로만랑께])+"
)
# The one-letter words of Arabic and Hebrew (and, in, to...), which attach to the next word.
_PROCLITICS = set("وفبلكובלמהשכ")


def gaps(words: Sequence[str]) -> list[str]:
    """What stands before each word, a space or nothing, when the words are joined to a sentence."""
    are_syllables = all(len(word) == 1 for word in words) and any(map(_HANGUL.match, words))

    def touch(left: str, right: str) -> bool:
        if are_syllables or left in _PROCLITICS or _UNSPACED.search(left[-1:] + right[:1]):
            return True
        return bool(_PARTICLE.fullmatch(right)) and left[-1:].isalnum()

    return ["", *("" if touch(*pair) else " " for pair in itertools.pairwise(words))][: len(words)]


def is_inside_word(text: str, place: int) -> bool:
    """Whether the characters on both sides of a place belong to one word.

    False where only a dictionary could tell, as in Thai and in hiragana.
    """
    if not 0 < place < len(text):
        return False
    left, right = text[place - 1], text[place]
    if unicodedata.category(right)[0] == "M" or right == "ー":
        return True
    script = script_of(left)
    if not script or script != script_of(right):
        return False
    if is_ideograph(left):
        return bool(_KANA.search(text)) or place not in _chinese_edges(text)
    if script == "HANGUL":
        return not _PARTICLE.match(text, place)
    return script == "KATAKANA" or not _UNSPACED.match(left)


@functools.cache
def script_of(character: str) -> str:
    """LATIN, CYRILLIC, CJK, HIRAGANA and so on, as Unicode's names begin. Empty for no letter."""
    if unicodedata.category(character)[0] not in "LM":
        return ""
    plain = unicodedata.normalize("NFKC", character)[0]  # Not FULLWIDTH or MATHEMATICAL.
    return re.split("[ -]", unicodedata.name(plain, ""))[0]


@functools.lru_cache(maxsize=1)
def _chinese_edges(text: str) -> set[int]:
    return set(itertools.accumulate(map(len, jieba().cut(text))))


@functools.cache
def jieba() -> Any:
    with warnings.catch_warnings(action="ignore"):
        import jieba
    jieba.setLogLevel(logging.WARNING)
    return jieba
