"""Tagging schemes. Entity tags are a prefix and a type, such as B-PER; other tags are plain."""

import bisect
import functools
import re
from collections.abc import Iterable, Sequence

from bert_tf.readers.example import Span

_PREFIXED = re.compile(r"([BIMELSU])[-_](.+)", re.IGNORECASE)
_SUFFIXED = re.compile(r"(.+)[-_]([BIMELSU])", re.IGNORECASE)
UNTYPED = "ENTITY"  # The type of a bare B or I.


def prefixed(tags: Sequence[str]) -> list[str]:
    """A file's tags, with PER-B as B-PER and a bare B as B-ENTITY if all are written that way."""
    marks = {tag for tag in tags if tag.upper() not in ("O", "")}
    if are_entities(marks):
        return list(tags)
    if marks <= {*"BIMELSU"} and ("B" in marks or "O" in tags):
        return [f"{tag}-{UNTYPED}" if tag in marks else tag for tag in tags]
    if all(map(_SUFFIXED.fullmatch, marks)):
        return [_SUFFIXED.sub(r"\2-\1", tag) for tag in tags]
    return list(tags)


def mark_entities(column: Iterable[str]) -> bool:
    """Whether a column holds entity tags in some scheme, and not just O."""
    tags = prefixed(list(set(column)))
    return are_entities(tags) and any(tag[0].isupper() for tag in tags if tag[1:])


def are_entities(tags: Iterable[str]) -> bool:
    return all(tag.upper() in ("O", "") or _PREFIXED.fullmatch(tag) for tag in tags)


@functools.lru_cache(4096)
def parse(tag: str) -> tuple[str | None, bool, bool]:
    """The type, or None outside any entity; whether the tag begins one; whether it closes one."""
    match = _PREFIXED.fullmatch(tag)
    if match:
        return match[2], match[1].upper() in "BSU", match[1].upper() in "ELSU"
    return None if tag.upper() in ("O", "") else tag, True, True


def inside(tag: str) -> str:
    """The tag of the word that carries on this one's entity."""
    match = _PREFIXED.fullmatch(tag)
    return f"I-{match[2]}" if match else tag


def to_bio(tags: Sequence[str]) -> list[str]:
    """From BIO, IOB1, BIOES, BMES or BILOU."""
    converted = []
    open_type = None
    for entity_type, begins, closes in map(parse, tags):
        if not entity_type:
            converted.append("O")
        elif begins or entity_type != open_type:
            converted.append(f"B-{entity_type}")
        else:
            converted.append(f"I-{entity_type}")
        open_type = None if closes else entity_type
    return converted


def entities(words: Sequence[Span], tags: Sequence[str]) -> list[Span]:
    found: list[Span] = []
    for word, tag in zip(words, to_bio(tags), strict=True):
        if tag != "O":
            start = found.pop().start if tag.startswith("I") else word.start
            found.append(Span(start, word.end, tag[2:]))
    return found


def of_words(words: Sequence[Span], spans: Sequence[Span], prefixed: bool = True) -> list[str]:
    """Tags each word by the first of some sorted spans that it overlaps."""
    tags = []
    ends = [span.end for span in spans]
    last = None
    for word in words:
        index = bisect.bisect_right(ends, word.start)
        span = spans[index] if index < len(spans) and spans[index].start < word.end else None
        prefix = ("I-" if span is last else "B-") if prefixed else ""
        tags.append(prefix + span.label if span else "O")
        last = span
    return tags
