"""Reads entities that are given by their offsets in a text, however a tool counted them."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import tags
from bert_tf.readers.example import Example, Span
from bert_tf.readers.labels import folded
from bert_tf.readers.options import TableOptions
from bert_tf.readers.records import lower_keys
from bert_tf.text.characters import CharacterClass, Translation, class_of
from bert_tf.text.scripts import is_inside_word

_EDGES = (
    ("start", "end"),
    ("start_offset", "end_offset"),
    ("startoffset", "endoffset"),
    ("start_char", "end_char"),
    ("start_idx", "end_idx"),
    ("start_pos", "end_pos"),
    ("begin", "end"),
)
_PLACES = ("span", "offsets", "offset", "position")  # Each holds both edges.
_TYPES = ("label", "labels", "type", "entity_group", "entity_type", "label_type", "tag", "entity")
_QUOTES = ("text", "word", "mention", "entity", "value")
_SAMPLE_ENTITIES = 500
# A text's shape has "a" for a letter, "." for what is a word by itself, and " " for a space.
_WORD_IN_SHAPE = re.compile(r"a+|\.")
_SHAPES = Translation(
    lambda c: {CharacterClass.SPACE: " ", CharacterClass.ALONE: "."}.get(class_of(c), "a")
)


class Entity(NamedTuple):
    start: int
    end: int
    label: str
    text: str | None = None  # What the file says that it covers.


class Annotated(NamedTuple):
    text: str
    entities: list[Entity]
    file: str
    line: int = 0

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


class Counting(NamedTuple):
    """A way to count offsets."""

    encoding: str
    includes_end: bool

    def spans(self, row: Annotated) -> list[Span]:
        """An offset that is not at the edge of a character becomes -1."""
        edges = [(e.start, e.end + self.includes_end) for e in row.entities]
        if self.encoding and not row.text.isascii():
            sizes = (len(c.encode(self.encoding, "surrogatepass")) for c in row.text)
            unit = len("a".encode(self.encoding))
            places = {at // unit: n for n, at in enumerate(itertools.accumulate(sizes, initial=0))}
            edges = [(places.get(start, -1), places.get(end, -1)) for start, end in edges]
        return [Span(*edge, e.label) for edge, e in zip(edges, row.entities, strict=True)]


_COUNTINGS = {
    "characters": Counting("", False),
    "inclusive": Counting("", True),
    "utf16": Counting("utf-16-le", False),
    "utf16_inclusive": Counting("utf-16-le", True),
    "utf8": Counting("utf-8", False),
    "utf8_inclusive": Counting("utf-8", True),
}


def entities_in(value: Any) -> list[Entity]:
    """From triples, from objects, or from CLUENER's {type: {text: [[start, end]]}}."""
    if not isinstance(value, dict):
        return list(map(_entity, value))
    return [
        Entity(_whole(start), _whole(end), label.strip(), text)
        for label, mentions in value.items()
        for text, places in mentions.items()
        for start, end in places
    ]


def _entity(value: Any) -> Entity:
    if isinstance(value, dict):
        fields = lower_keys(value)
        place = _place_of(fields)
        start, end = next((place[a], place[b]) for a, b in _EDGES if a in place and b in place)
        key = next(key for key in _TYPES if key in fields)
        (label,) = fields[key] if isinstance(fields[key], list) else [fields[key]]
        quotes = [place.get(name) for name in _QUOTES if name != key]
    else:
        start, end, label, *quotes = value
    text = next((quote for quote in quotes if quote and isinstance(quote, str)), None)
    return Entity(_whole(start), _whole(end), label.strip(), text)


def _place_of(fields: dict[str, Any]) -> dict[str, Any]:
    """The object that has an entity's edges, and perhaps its text."""
    if "points" in fields:  # Dataturks
        (place,) = fields["points"]
        return place
    edges = next((fields[key] for key in _PLACES if isinstance(fields.get(key), list | dict)), None)
    if edges is None or any(start in fields and end in fields for start, end in _EDGES):
        return fields
    if isinstance(edges, list):
        start, end = edges[0] if len(edges) == 1 else edges
        edges = {"start": start, "end": end}
    return {"text": fields.get("name"), **fields, **lower_keys(edges)}


def _whole(offset: Any) -> int:
    if not float(offset).is_integer():
        raise ValueError(offset)
    return int(float(offset))


def as_examples(rows: Sequence[Annotated], options: TableOptions) -> list[Example]:
    """One way of counting holds for a whole file."""
    skipped = set(map(folded, options.skip_labels or ()))
    rows = [
        row._replace(entities=[e for e in row.entities if folded(e.label) not in skipped])
        for row in rows
    ]
    counting = _COUNTINGS[_counting(rows, options.offsets)]
    examples = []
    for row in rows:
        spans = sorted(set(counting.spans(row)))
        _check(spans, row.text, row.where)
        edges = [0, *(edge for span in spans for edge in span[:2]), len(row.text)]
        words = list(_words(row.text, edges))
        tagged = zip(words, tags.of_words(words, spans), strict=True)
        spans = [word._replace(label=tag) for word, tag in tagged]
        examples.append(Example(row.text, None, None, row.file, row.line, spans))
    return examples


def _check(spans: Sequence[Span], text: str, where: str) -> None:
    if not all(0 <= span.start <= span.end <= len(text) for span in spans):
        raise UserError(
            f"{where}: entities lie outside the text, which is {text!r:.40} with {len(text):,} "
            "characters. Correct them, or give --offsets."
        )
    for pair in itertools.pairwise(spans):
        if pair[0].end > pair[1].start:
            both = " and ".join(f"{text[s.start : s.end]!r:.40} ({s.label})" for s in pair)
            raise UserError(
                f"{where}: entities overlap: {both}. Correct them, or leave out a type with "
                "--skip_labels."
            )


def _counting(rows: Sequence[Annotated], given: str | None) -> str:
    """The value for --offsets. Only the entities' own texts overrule the usual way of counting.

    Where another way merely cuts fewer words, the user is asked: an entity may be part of a word.
    """
    every = [(row, entity) for row in rows for entity in row.entities]

    @functools.cache
    def spans(way: str) -> list[Span]:
        return [span for row in rows for span in _COUNTINGS[way].spans(row)]

    @functools.cache
    def misfits(way: str) -> list[int]:
        return [n for n, span in enumerate(spans(way)) if not _fits(*every[n], span)]

    def covered(n: int, way: str) -> str:
        return every[n][0].text[spans(way)[n].start : spans(way)[n].end]

    def shown(n: int, way: str) -> str:
        row, (start, end, *_) = every[n]
        return f"{row.where}: offsets {start} to {end} cover {covered(n, way)!r:.60}"

    def is_likelier(way: str) -> bool:
        """Whether most of the entities that it moves become whole words, and hardly any is not."""
        moved = [n for n, span in enumerate(spans(way)) if span != spans(chosen)[n]]
        padded = [n for n in moved if covered(n, way) != covered(n, way).strip()]
        mended = {*misfits(chosen)} - {*misfits(way)}
        spoiled = {*misfits(way), *padded} & {*moved}
        return 2 * len(mended) > max(len(moved), 2) and 10 * len(spoiled) <= len(moved)

    def ask(n: int, way: str) -> UserError:
        return UserError(
            f"{shown(n, chosen)}. If {covered(n, way)!r:.60} is meant, give --offsets={way}; "
            f"if not, give --offsets={chosen}."
        )

    chosen = given or "characters"
    if not given and misfits(chosen):
        best = min(_COUNTINGS, key=lambda way: len(misfits(way)))
        if any(every[n][1].text for n in misfits(chosen)):
            chosen = best
        elif is_likelier(best):
            raise ask(min({*misfits(chosen)} - {*misfits(best)}), best)
        quoted = [n for n in misfits(chosen) if every[n][1].text]
        if quoted:
            raise UserError(
                f"{shown(quoted[0], chosen)}, but the entity's text is "
                f"{every[quoted[0]][1].text!r:.60}. Correct them or, if the offsets are right, "
                f"give --offsets={chosen}."
            )
    if not given and chosen == "characters":
        cut = _ends_inside_words(every, shift=0)
        still_cut = _ends_inside_words(every, shift=1)
        # A segmenter disagrees with some entities, but not with most.
        if 2 * len(cut) > max(len(every[:_SAMPLE_ENTITIES]), 2) and len(cut) >= 2 * len(still_cut):
            raise ask(min(cut - still_cut), "inclusive")
    wrong = misfits(chosen)
    if wrong:
        logging.warning(
            f"{shown(wrong[0], chosen)}. {len(wrong)} of {len(every)} entities are empty, cut a "
            "word or differ from their own text. If the file counts in another way, give --offsets."
        )
    elif every:
        logging.info("%s, as with --offsets=%s.", shown(0, chosen), chosen)
    return chosen


def _fits(row: Annotated, entity: Entity, span: Span) -> bool:
    if not 0 <= span.start < span.end <= len(row.text):
        return False
    if entity.text:  # Label Studio writes a line break in it as a backslash and an n.
        texts = row.text[span.start : span.end], entity.text
        return len({folded(text.replace("\\n", "")) for text in texts}) == 1
    return not any(_cuts_a_word(row.text, edge) for edge in span[:2])


def _ends_inside_words(entities: Sequence[tuple[Annotated, Entity]], shift: int) -> set[int]:
    """The numbers of the first entities that end inside a word if their ends move by `shift`.

    This is for scripts without spaces. An entity that has its own text needs no such check.
    """

    def is_cut(text: str, end: int) -> bool:
        return is_inside_word(text, end) and not _cuts_a_word(text, end)

    return {
        n
        for n, (row, entity) in enumerate(entities[:_SAMPLE_ENTITIES])
        if not entity.text and is_cut(row.text, entity.end + shift)
    }


def _cuts_a_word(text: str, edge: int) -> bool:
    """Scripts without case, such as Korean, Japanese, Thai and Arabic, join particles to names."""
    sides = text[edge - 1 : edge + 1]
    return len(sides) == 2 and all(c.islower() or c.isupper() or c.isdecimal() for c in sides)


def _words(text: str, edges: Sequence[int]) -> Iterator[Span]:
    """Splits as the tokenizer does, and also at the edges of entities."""
    shape = text.translate(_SHAPES)
    for start, end in itertools.pairwise(edges):
        yield from (Span(*match.span(), "") for match in _WORD_IN_SHAPE.finditer(shape, start, end))
