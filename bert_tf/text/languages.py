"""The language of many texts, and whether a model can read them. Their order does not matter."""

import collections
import heapq
import zlib
from collections.abc import Iterable, Sequence

import chardet
from absl import logging

from bert_tf.errors import UserError
from bert_tf.text.scripts import script_of
from bert_tf.text.tokenizer import Tokenizer

_SAMPLE_TEXTS = 1000
_SAMPLE_CHARACTERS = 200
_FEW_TEXTS = 0.05  # A smaller share of texts in another script does not change the language.
_FEW_LETTERS = 0.1  # A smaller share of unreadable letters gets no warning.
_FEWEST_CHARACTERS = 20  # For less ASCII text than this, chardet's answer is arbitrary.
# A second language in Latin letters counts only if it has this share, and this many characters.
_MINORITY_SHARE = 0.1
_MINORITY_CHARACTERS = 150


def language_of(texts: Iterable[str], fewest_characters: int = 0) -> str:
    """en or zh, if nearly all the texts are English or Chinese. Otherwise it is empty.

    Less text than `fewest_characters` in Latin letters is taken for English.
    """
    by_script = collections.defaultdict(list)
    for text in _sample(texts):
        by_script[_main_script(text)].append(text)
    by_script.pop("", None)
    count = sum(map(len, by_script.values()))
    latin = by_script["LATIN"]
    chinese = by_script["CJK"]
    if count - len(latin) < _FEW_TEXTS * count:
        is_little = sum(map(len, latin)) < fewest_characters
        return "en" if is_little or _are_english(latin) else ""
    others = count - len(latin) - len(chinese)
    return "zh" if others < _FEW_TEXTS * count and len(chinese) >= 4 * len(latin) else ""


def _sample(texts: Iterable[str]) -> list[str]:
    """The starts of some texts. They are chosen by checksum, so the texts' order has no effect."""
    starts = (text[:_SAMPLE_CHARACTERS].encode(errors="ignore") for text in texts if text)
    return [start.decode() for start in heapq.nsmallest(_SAMPLE_TEXTS, starts, key=zlib.crc32)]


def _main_script(text: str) -> str:
    """Latin only if there is little else, since all languages write brands and codes in it."""
    counts = collections.Counter(map(script_of, filter(str.isalpha, text)))
    latin = counts.pop("LATIN", 0)
    if 4 * counts.total() <= latin:
        return "LATIN" if latin else ""
    is_japanese = counts["HIRAGANA"] or counts["KATAKANA"]
    return "HIRAGANA" if is_japanese else counts.most_common(1)[0][0]


def _are_english(texts: Sequence[str]) -> bool:
    """chardet is wrong about one short text in eight, so a language's texts are judged as one."""
    whole = "\n".join(texts)
    if whole.isascii() and len(whole) < _FEWEST_CHARACTERS:
        return True
    by_language = collections.defaultdict(list)
    for text in texts:
        by_language[_detect(text)].append(text)
    fewest = max(_MINORITY_SHARE * len(whole), _MINORITY_CHARACTERS)
    parts = ("\n".join(group) for group in by_language.values() if len(group) > 2)
    large = [part for part in parts if len(part) >= fewest]
    return all(_detect(part) == "en" for part in (whole, *large))


def _detect(text: str) -> str | None:
    return chardet.detect(text.encode())["language"]


def require_readable(tokenizer: Tokenizer, texts: Iterable[str], what: str, most: float) -> None:
    """Refuses texts if more than the share `most` of their letters become the unknown token.

    Unknown words in plain ASCII do not count: they show a small vocabulary, not another language.
    """
    letters = 0
    lost = 0
    example = ""
    for text in _sample(texts):
        letters += sum(map(str.isalpha, text))
        for number, start, end, _ in tokenizer.spans(text):
            if number == tokenizer.vocabulary.unk_id and not text[start:end].isascii():
                lost += sum(map(str.isalpha, text[start:end]))
                example = example or text
    if lost <= _FEW_LETTERS * letters:
        return
    fault = (
        f"{lost / letters:.0%} of the letters of {what}, as in {example!r:.40}. Name a model for "
        "this language in --init_checkpoint; or if the text is garbled, give --encoding."
    )
    if lost > most * letters:
        raise UserError(f"The model cannot read {fault}")
    logging.warning("The model cannot read %s", fault)
