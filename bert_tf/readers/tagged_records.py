"""Reads tagged sentences from records with named fields: JSON's objects, or a table's rows."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import conll, labels, offsets, records
from bert_tf.readers.annotations import UNANNOTATED
from bert_tf.readers.cells import Row, cell_of, key_of, parse_printed
from bert_tf.readers.column_names import DOCUMENT_ID, ENTITIES, SENTENCE_ID, TAGS, TEXT, WORDS
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions

NumberedRecord = tuple[int, dict[str, Any]]  # An empty record stands for an empty row.
NAMES = {*WORDS, *TEXT, *TAGS, *ENTITIES}
_SEVERAL_TAGS = re.compile(r"[\s,\x02[{]")
_LONGEST_SENTENCE = 200  # Words. More without a break mean that the table marks no sentences.
# What a record of an unexpected shape raises while it is taken apart.
_FAULTS = (StopIteration, AttributeError, KeyError, TypeError, ValueError, IndexError)


class UntaggedError(UserError):
    """No record has a field for tags."""


def is_header(names: Sequence[str]) -> bool:
    keys = set(map(key_of, names))
    has_partner = keys & {*TAGS, *ENTITIES} or any(map(SENTENCE_ID.fullmatch, keys - {"sentence"}))
    return bool(keys & {*WORDS, *TEXT} and has_partner)


def is_record(fields: dict[str, Any], text_column: str | None) -> bool:
    """Whether an object is one sentence, and not a column of them."""
    values = [fields.get(key) for key in (*WORDS, *TEXT)]
    if text_column:
        values.append(records.value_at(fields, key_of(text_column)))
    if isinstance(fields.get("text"), list) and not fields.keys() & {*TAGS}:
        return False
    return any(
        isinstance(value, str) or (isinstance(value, list) and all(type(v) is str for v in value))
        for value in values
    )


def read(
    found: Iterator[tuple[int, Any]], options: TableOptions, labelled: bool, path: str
) -> list[Example] | None:
    """None if the records are raw texts, and no tags are wanted."""
    rows = [(line, record) for line, value in found for record in _records(value, path, line)]
    if not rows:
        return []
    _add_nested_fields(rows, options)
    keys = list(dict.fromkeys(key for _, record in rows for key in record))
    words = _key(options.text_column, (*WORDS, *TEXT), keys)
    tags = _key(options.label_column, (*TAGS, *ENTITIES), keys)
    if labelled and not tags:
        raise UntaggedError(_expected(path, rows[0][0], keys))
    cells = [record.get(words or "") for _, record in rows if record]
    ids = next((key for key in keys if key != words and SENTENCE_ID.fullmatch(key)), None)
    may_be_words = words in WORDS or ids or labelled
    if words and may_be_words and _have_a_word_each(rows, cells, tags):
        return _of_word_table(rows, words, tags if labelled else None, ids, path)
    if not labelled and not any(isinstance(_parsed(cell), list) for cell in cells):
        return None
    return _of_sentences([row for row in rows if row[1]], options, labelled, path)


def _add_nested_fields(rows: Sequence[NumberedRecord], options: TableOptions) -> None:
    """Gives each record a field for every dotted name in the flags."""
    named = [options.text_column, options.label_column, *(options.keep_columns or ())]
    for name in {key_of(str(name)) for name in named if "." in str(name)}:
        for _, record in rows:
            value = records.value_at(record, name)
            if value is not records.ABSENT:
                record[name] = value


def _have_a_word_each(rows: Sequence[NumberedRecord], cells: list[Any], tags: str | None) -> bool:
    """Sentences would have spaces, or more than one tag. `cells` are those of the words."""
    if not all(isinstance(cell, str | None) for cell in cells):
        return False
    values = [record.get(tags or "") for _, record in rows]
    if any(isinstance(value, list | dict) for value in values):
        return False
    with_several_tags = sum(bool(_SEVERAL_TAGS.search(cell_of(v).strip())) for v in values)
    with_spaces = sum(" " in (cell or "").strip() for cell in cells)
    is_single = 2 * with_several_tags < len(values) and 2 * with_spaces < len(cells)
    return is_single and not all(isinstance(_parsed(cell), list) for cell in cells)


def _records(value: Any, path: str, line: int) -> list[dict[str, Any]]:
    """spaCy 2 nests sentences in documents, and NLTK's sentence is a list of pairs."""
    try:
        if value is None:
            return []
        if isinstance(value, str):
            return [{"text": value}]
        if isinstance(value, list):
            if all(isinstance(word, str) for word in value):
                return [{"tokens": value}]
            return [{"tokens": [word[0] for word in value], "tags": [word[-1] for word in value]}]
        if "paragraphs" not in value:
            return [records.lower_keys(value)]
        sentences = [
            s["tokens"] for paragraph in value["paragraphs"] for s in paragraph["sentences"]
        ]
        return [
            {"tokens": [t["orth"] for t in s], "tags": [t["ner"] for t in s]} for s in sentences
        ]
    except _FAULTS:
        raise UserError(_expected(path, line)) from None


def _key(given: str | None, usual: Sequence[str], keys: Sequence[str]) -> str | None:
    if given and given.isdecimal() and given not in keys:
        return keys[int(given)] if int(given) < len(keys) else None
    return next((key for key in ([given.strip().lower()] if given else usual) if key in keys), None)


def _expected(path: str, line: int, keys: Iterable[str] = ()) -> str:
    message = (
        f'{path}:{line}: expected "tokens" and as many "tags", or "text" and "entities" such '
        'as [[0, 3, "PER"]]. Name other keys in --text_column and --label_column.'
    )
    listed = ", ".join(keys)
    return f"{message} The record has {listed:.200}." if listed else message


def _parsed(cell: Any) -> Any:
    """The list that a table's cell spells out, or else the cell."""
    items = labels.quoted_items(cell) if isinstance(cell, str) else None
    return items or cell


def _of_word_table(
    rows: Sequence[NumberedRecord], words: str, tags: str | None, ids: str | None, path: str
) -> list[Example]:
    """A sentence ends where a new id is given or, without ids, at an empty row.

    A document's id counts too, since each document may number its sentences anew.
    """
    table: list[Row] = []
    current: dict[str, str] = {}
    for line, record in rows:
        numbered = [key for key in record if key == ids or DOCUMENT_ID.fullmatch(key)]
        cells = {key: cell_of(record[key]).strip() for key in numbered}
        given = {key: cell for key, cell in cells.items() if cell}
        has_new_id = not given.items() <= current.items()
        if has_new_id or not (ids or record):
            table.append((line, []))
        current |= given
        if record:
            tag = cell_of(record.get(tags or ""))
            if tags and not tag.strip():
                raise UserError(f"{path}:{line}: the word has no tag. Add one, such as O.")
            table.append((line, [cell_of(record.get(words)).strip(" ") or " ", tag]))
    if not ids and not conll.has_gaps(table) and len(table) > _LONGEST_SENTENCE:
        raise UserError(
            f"{path}: nothing shows where a sentence ends. Add a column named sentence_id, or an "
            "empty row after each sentence."
        )
    roles = {"word": words, "tag": tags, "sentence": ids}
    logging.info("%s: %s", path, ", ".join(f"{r} = {name}" for r, name in roles.items() if name))
    return conll.sentences(table, 0, 1 if tags else None, path)


def _of_sentences(
    rows: Sequence[NumberedRecord], options: TableOptions, labelled: bool, path: str
) -> list[Example]:
    done = [row for row in rows if not (labelled and UNANNOTATED in row[1].values())]
    if len(done) < len(rows):
        logging.warning(
            f"{path}: {len(rows) - len(done)} of {len(rows)} texts were not annotated, or were "
            "rejected, and are left out."
        )
    found = []
    for line, record in done:
        try:
            found.append(_sentence(record, options, labelled, path, line))
        except _FAULTS:
            raise UserError(_expected(path, line, record)) from None
    annotated = [f for f in found if not isinstance(f, Example)]
    by_offsets = iter(offsets.as_examples(annotated, options))
    examples = [f if isinstance(f, Example) else next(by_offsets) for f in found]
    if labelled or not options.keep_columns:
        return examples
    keys = list(dict.fromkeys(key for _, record in rows for key in record))
    kept = _kept(options.keep_columns, keys, path)
    return [
        dataclasses.replace(example, kept=tuple((key, cell_of(record.get(key))) for key in kept))
        for example, (_, record) in zip(examples, rows, strict=True)
    ]


def _kept(wanted: Sequence[str], keys: Sequence[str], path: str) -> list[str]:
    if list(wanted) == ["all"]:
        return [key for key in keys if key not in WORDS]
    lacking = [name for name in wanted if not _key(name, (), keys)]
    if lacking:
        raise UserError(
            f"{path} has no {lacking[0]!r}. Give --keep_columns some of {', '.join(keys)}."
        )
    return [str(_key(name, (), keys)) for name in wanted]


def _sentence(
    record: dict[str, Any], options: TableOptions, labelled: bool, path: str, line: int
) -> Example | offsets.Annotated:
    def field(given: str | None, usual: Sequence[str]) -> Any:
        return record.get(_key(given, usual, list(record)) or "")

    text = _parsed(field(options.text_column, (*WORDS, *TEXT)))
    row: Any = _listed(field(options.label_column, TAGS)) if labelled else None
    if isinstance(text, list) and "text" in record and not options.text_column:
        are_tags = isinstance(row, list) and row and all(isinstance(tag, str) for tag in row)
        if any(isinstance(word, dict) for word in text) or (labelled and text and not are_tags):
            text = record["text"]  # The tokens only come along with a text and its offsets.
    if not labelled and isinstance(text, str):
        return Example(text, None, None, path, line)
    if isinstance(text, str):
        # A record may have an empty list under one usual name, and its entities under another.
        filled = [key for key in ENTITIES if _are_entities(record.get(key))]
        row = _listed(field(options.label_column, (*filled, *ENTITIES, *TAGS)))
        if not (isinstance(row, list) and row and all(type(tag) in (str, int) for tag in row)):
            return offsets.Annotated(text, offsets.entities_in(row), path, line)
        words = re.split("[ \x02]+", text.strip(" "))
        text = words if len(words) == len(row) else list(text)  # Or a tag for each character.
    if not labelled:
        row = [""] * len(text)
    if len(row) != len(text) or not all(isinstance(word, str) for word in text):
        raise ValueError("expected a tag for each word")
    tags = [str(tag) if type(tag) is int else tag.strip() for tag in row]
    return conll.sentence(list(text), tags, path, line)


def _are_entities(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(part, list | dict) for part in value)


def _listed(cell: Any) -> Any:
    """A table's cell holds tags or entities as a program printed them, or tags between spaces."""
    if not isinstance(cell, str):
        return cell
    items = labels.quoted_items(cell)
    if items is not None:
        return items
    if cell.startswith(("[", "{")) and not re.fullmatch(r"\[[\d\s]*]", cell):
        return parse_printed(cell)
    return re.findall(r"[^][\s,\x02]+", cell)
