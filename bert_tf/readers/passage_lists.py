"""Makes pairs from rows that may list several passages for a query, as retrieval data sets do."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import labels, records
from bert_tf.readers.cells import Formula, Nested, cell_of, parse_printed
from bert_tf.readers.column_names import TEXT_OF_PASSAGE, first_of
from bert_tf.readers.example import Example

MOST_NEGATIVES = 8  # For each match, since every row of a batch is as wide as the widest.
_SAMPLE_ROWS = 1000


def with_negatives(rows: Iterator[Example], keeps_negatives: bool) -> Iterator[Example]:
    """A pair for each positive. If it `keeps_negatives`, a row's kept cells are those."""
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    has_lists = _are_lists([row.pair or "" for row in sample])
    if has_lists:
        _refuse_ids(sample)
    kept_are_lists = [
        _are_lists([row.kept[n][1] for row in sample]) for n in range(len(sample[0].kept))
    ]
    unmatched = unused = 0
    for row in itertools.chain(sample, rows):
        negatives = _negatives(row, kept_are_lists) if keeps_negatives else ()
        if not has_lists and not isinstance(row.pair, Nested):
            yield dataclasses.replace(row, kept=(), negatives=negatives)
            continue
        positives = list(filter(str.strip, _texts_in(row.pair or "", has_lists, row)))
        if not positives:
            unmatched += 1
            continue
        unused += max(len(negatives) - MOST_NEGATIVES * len(positives), 0)
        for number, text in enumerate(positives):
            yield dataclasses.replace(
                row, pair=text, kept=(), negatives=_share_of(negatives, number)
            )
    file = sample[0].file
    if unmatched:
        logging.warning(f"{file}: {unmatched:,} rows list no positive, and are left out.")
    if unused:
        logging.info(
            f"{file}: a pair takes {MOST_NEGATIVES} of its row's negatives at most, so {unused:,} "
            "are left out."
        )


def with_scores(rows: Iterator[Example]) -> Iterator[Example]:
    """A pair for each second text, with its own score from the label's list."""
    sample = list(itertools.islice(rows, _SAMPLE_ROWS))
    has_lists = _are_lists([row.pair or "" for row in sample])
    for row in itertools.chain(sample, rows):
        if not has_lists and not isinstance(row.pair, Nested):
            yield row
            continue
        texts = _texts_in(row.pair or "", has_lists, row)
        scores = labels.parts_of(row, ",")
        if len(texts) != len(scores):
            raise UserError(
                f"{row.where}: the row lists {len(texts)} texts and {len(scores)} scores. Give "
                "each text a score; or if all belong to the query, add --label_column=none."
            )
        for text, score in zip(texts, scores, strict=True):
            yield dataclasses.replace(row, pair=text, label=score)


def _refuse_ids(rows: Sequence[Example]) -> None:
    """Some data sets list the passages' ids, and keep their texts in another file."""
    texts = [text for row in rows for text in _texts_in(row.pair or "", True, row) if text]
    if texts and all(map(str.isdecimal, texts)):
        raise UserError(
            f"{rows[0].where}: the positives are numbers, such as {texts[0]}. If they are ids, put "
            "the passages' texts in their place."
        )


def _negatives(row: Example, are_lists: Sequence[bool]) -> tuple[str, ...]:
    """The texts in the row's kept cells."""
    cells = zip((cell for _, cell in row.kept), are_lists, strict=True)
    texts = (text for cell, is_list in cells for text in _texts_in(cell, is_list, row))
    return tuple(filter(str.strip, texts))


def _share_of(negatives: tuple[str, ...], number: int) -> tuple[str, ...]:
    """Where a row has too many negatives, each of its positives takes the next few."""
    if len(negatives) <= MOST_NEGATIVES:
        return negatives
    start = number * MOST_NEGATIVES
    return tuple(negatives[n % len(negatives)] for n in range(start, start + MOST_NEGATIVES))


def _are_lists(column: Sequence[str]) -> bool:
    """Whether every cell is a list. A single text may just look like one."""
    filled = [cell for cell in column if isinstance(cell, Nested) or cell.strip()]
    return bool(filled) and all(_items_in(cell) is not None for cell in filled)


def _items_in(cell: str) -> Sequence[Any] | None:
    """Of a list in JSON, or of one that a program printed into a table's cell."""
    if isinstance(cell, Nested):
        return [cell.value] if isinstance(cell.value, dict) else cell.value
    if cell.startswith("[{"):
        try:
            return parse_printed(cell)
        except ValueError:
            return None
    return labels.quoted_items(cell) if cell.startswith("[") else None


def _texts_in(cell: str, is_list: bool, row: Example) -> list[str]:
    """A cell holds a text, or a list of texts or of objects that have one under a usual name."""
    if isinstance(cell, Formula):
        raise UserError(f"{row.where}: {cell.fault}")
    items = _items_in(cell) if is_list or isinstance(cell, Nested) else None
    if items is None:
        return [cell]
    texts = []
    for item in items:
        if isinstance(item, dict):
            fields = records.lower_keys(item)
            item = fields.get(first_of(TEXT_OF_PASSAGE, fields) or "", item)
        text = cell_of(item)
        if isinstance(text, Nested):
            raise UserError(
                f"{row.where}: a cell must hold a text, or a list of texts, not {text!r:.60}. To "
                "take one field of each object, give a dotted name such as positives.body."
            )
        texts.append(text)
    return texts
