"""Which rows of an index are the known answers to some queries."""

import collections

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.cells import key_of
from bert_tf.readers.documents import read_answered
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Source
from bert_tf.search.contents import Contents


def right_rows(
    source: Source, table: TableOptions, contents: Contents, relevance: str | None
) -> dict[str, set[int]]:
    """By query. One with several answers has several rows in the file, or a list in its cell."""
    column, examples = read_answered(source, table, contents.columns, relevance)
    wanted = {answer for example in examples for answer in _answers(example)}
    name, rows = _column_of_answers(contents, column, wanted)
    right: dict[str, set[int]] = collections.defaultdict(set)
    for example in examples:
        for answer in _answers(example):
            if answer not in rows:
                raise UserError(
                    f"{example.where}: no row of the index has the {name} {answer!r:.60}. Correct "
                    f"or remove the line; or if {column} is not the answer, give --label_column."
                )
            right[example.text] |= rows[answer]
    logging.info(
        f"{source}: {len(right):,} queries. Looking for their {column} in the index's {name}."
    )
    return right


def _column_of_answers(
    contents: Contents, column: str, wanted: set[str]
) -> tuple[str, dict[str, set[int]]]:
    """The index's column of that name, or else the one that holds the most of the answers."""
    candidates = [name for name in ("row", *contents.columns) if key_of(name) == column]
    if not candidates:
        candidates = [contents.id_column or "row", "text", *contents.columns]
    found = {name: _rows_by_cell(contents, name, wanted) for name in candidates}
    best = max(found, key=lambda name: len(found[name]))
    return best, found[best]


def _answers(example: Example) -> list[str]:
    listed = [example.label] if isinstance(example.label, str) else example.label or [""]
    return [" ".join(answer.split()) for answer in listed]


def _rows_by_cell(contents: Contents, name: str, wanted: set[str]) -> dict[str, set[int]]:
    rows = collections.defaultdict(set)
    cells = contents.rows.column(name)
    for cell, number in zip(cells, contents.numbers.tolist(), strict=True):
        value = " ".join(cell.split())
        if value and value in wanted:
            rows[value].add(number)
    return rows
