"""Which rows of an index are the known answers to some queries."""

import collections

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.cells import key_of
from bert_tf.readers.documents import read_answered
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.search.contents import Contents


def right_rows(
    path: str, table: TableOptions, contents: Contents, relevance: str | None
) -> dict[str, set[int]]:
    """By query. One with several answers has several rows in the file, or a list in its cell."""
    column, examples = read_answered(path, table, contents.columns, relevance)
    wanted = {answer for example in examples for answer in _answers(example)}
    named = [name for name in ("row", *contents.columns) if key_of(name) == column]
    named = named or [contents.id_column or "row", "text", *contents.columns]
    name, rows = max(
        ((name, _rows_by_cell(contents, name, wanted)) for name in named),
        key=lambda option: len(option[1]),
    )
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
        f"{path}: {len(right):,} queries. Looking for their {column} in the index's {name}."
    )
    return right


def _answers(example: Example) -> list[str]:
    listed = [example.label] if isinstance(example.label, str) else example.label or [""]
    return [" ".join(answer.split()) for answer in listed]


def _rows_by_cell(contents: Contents, name: str, wanted: set[str]) -> dict[str, set[int]]:
    rows = collections.defaultdict(set)
    for cell, number in zip(
        contents.rows[name].to_pylist(), contents.numbers.tolist(), strict=True
    ):
        if (value := " ".join(str(cell).split())) and value in wanted:
            rows[value].add(number)
    return rows
