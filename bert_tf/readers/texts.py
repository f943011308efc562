"""Reads a user's own file or folder as Examples."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers import labels
from bert_tf.readers.cells import Formula, Nested, Row, exact, is_filled, key_of, repeats_header
from bert_tf.readers.columns import (
    KNOWN_NAMES,
    MADE_BY,
    ColumnError,
    Columns,
    describe,
    find_columns,
    label_in,
)
from bert_tf.readers.delimited import Lines
from bert_tf.readers.example import Example
from bert_tf.readers.header_row import check_header, find_header
from bert_tf.readers.lines import read_lines
from bert_tf.readers.options import TableOptions
from bert_tf.readers.tables import SAMPLE_ROWS, read_table

_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|合计|总计|合計|總計|小计)\s*[:：]?")
T = TypeVar("T")


def read_examples(
    path: str,
    options: TableOptions,
    labelled: bool | None,
    *,
    several: bool = False,
    lines: Lines | None = None,
) -> Iterator[Example]:
    """Finds the columns at once, then streams the rows.

    Labels are required if `labelled`, ignored if it is False, and read where there are any if it
    is None. Unless they are required, every row gives an Example, with its --keep_columns.
    `several` is --label_type=multi. `lines` are the file's, if it has been opened already.
    """
    if storage.is_folder(path):
        return _skipping(_folder_examples(path, options, labelled), options, labelled)
    wanted = {key_of(name) for name in (options.text_column, options.label_column) if name}
    table = read_table(path, options, wanted | KNOWN_NAMES, lines)
    sample = list(itertools.islice(table.rows, SAMPLE_ROWS))
    if not any(is_filled(cells) for _, cells in sample):
        raise UserError(f"{path} has no rows. Check that it is the right file.")
    start, names = find_header(sample, table, options)
    rows = sample[start:]
    columns = find_columns(names, rows, options, labelled, path, several)
    if start and not table.is_keyed:
        check_header(sample[start - 1 :], columns, options, path)
        if any(is_filled(cells) for _, cells in sample[: start - 1]):
            logging.info(
                "%s: the header is line %d. What is above is not read.", path, sample[start - 1][0]
            )
    if names != [""]:
        describe(names, rows, columns, path)
    needs_labels = bool(labelled) and labels.EMPTY not in (options.skip_labels or ())
    found: Iterator[Row] = itertools.chain(rows, table.rows)
    if not table.is_keyed:
        found = itertools.filterfalse(lambda row: repeats_header(row[1], names), found)
    found = _data_rows(found, names, table.is_keyed and not labelled, path)
    return _skipping(_examples(found, names, columns, needs_labels, path), options, labelled)


def with_stored_columns(
    read: Callable[[TableOptions], T], options: TableOptions, stored: dict[str, Any] | None
) -> T:
    """Reads with the columns that a model was trained on, where flags name none and they fit."""
    if stored and not options.number_columns:  # The model cannot do without these.
        options = dataclasses.replace(options, number_columns=stored.get("number_columns"))
    if not stored or options.text_column:
        return read(options)
    forgotten = {"encoding": None, "keep_columns": None}
    remembered = TableOptions.pick(stored | forgotten | options.non_default())
    options = dataclasses.replace(
        options, skip_labels=remembered.skip_labels, offsets=remembered.offsets
    )
    # A name is surely the same column. A number is only a last resort.
    label_column = None if remembered.column_separator else remembered.label_column
    by_name = not (remembered.text_column or label_column or "0").isdecimal()
    first, second = (remembered, options) if by_name else (options, remembered)
    try:
        return read(first)
    except ColumnError:
        return read(second)


def read_to_predict(
    path: str, options: TableOptions, stored: dict[str, Any] | None
) -> Iterator[Example]:
    """As `remembering`, but it opens the file only once, so that it may be a pipe."""
    copies = list(itertools.tee(read_lines(path, options.encoding)))
    return with_stored_columns(
        lambda table: read_examples(path, table, False, lines=copies.pop()), options, stored
    )


def _skipping(
    examples: Iterator[Example], options: TableOptions, labelled: bool | None
) -> Iterator[Example]:
    if labelled is False or not options.skip_labels:
        return examples
    return labels.skipping(examples, options.skip_labels, keeps_rows=not labelled)


def _data_rows(rows: Iterator[Row], names: list[str], every_row: bool, path: str) -> Iterator[Row]:
    """Without empty rows."""
    blanks: list[Row] = []
    is_empty = True
    for row in rows:
        if every_row or is_filled(row[1]):
            yield from blanks
            blanks.clear()
            is_empty = False
            yield row
        elif len(names) == 1:
            blanks.append((row[0], [""]))  # An empty line between others is an empty text.
    if is_empty:
        raise UserError(f"{path} has a header but no rows. Check that it is the right file.")


def _examples(
    rows: Iterator[Row], names: list[str], columns: Columns, labelled: bool, path: str
) -> Iterator[Example]:
    required = columns.used if labelled else columns._replace(label=()).used
    named = [n for n, name in enumerate(names) if name] or range(len(names))
    needed = 1 + max([*required, *(n for n in named if n not in columns.label)])
    made_by = next((n for n, name in enumerate(names) if key_of(name) == MADE_BY), None)
    to_keep = [(names[n] or f"column_{n}", n) for n in columns.kept]
    seen: set[Any] = set()  # The labels before the last row's.
    line, cells, label = 0, list[Any](), None
    for line, cells in rows:
        if len(cells) != len(names):
            if len(cells) < needed or is_filled(cells[len(names) :]):
                raise UserError(
                    f"{path}:{line}: expected {len(names)} columns, found {len(cells)}. Add the "
                    "missing cell, or put quotes round a text that holds the separator."
                )
            cells += [None] * (len(names) - len(cells))
        if labelled and len(seen) < labels.MAX_LABELS:
            seen.add(label)
        try:
            for n in required:
                if type(cells[n]) is not str:
                    _check_cell(cells[n], names[n], n in columns.label)
            has_label = labelled or all(_is_value(cells[n]) for n in columns.label)
            label = _label(cells, names, columns, labelled) if has_label else None
            numbers = tuple([_number(exact(cells[n]), names[n]) for n in columns.numbers])
        except ValueError as error:
            raise UserError(f"{path}:{line}: {error}") from None
        pair = None if columns.pair is None else cells[columns.pair]
        is_made = made_by is not None and is_filled([cells[made_by]])
        kept = tuple([(name, cells[n] or "") for name, n in to_keep]) if to_keep else ()
        yield Example(cells[columns.text], pair, label, path, line, None, is_made, kept, numbers)
    if len(names) > 1 and _is_total(cells, columns):
        fault = f"{path}:{line}: this looks like a row of totals, not an example. Remove it."
        if labelled and label not in seen:
            raise UserError(fault)
        logging.warning("%s", fault)


def _number(cell: str, name: str) -> float:
    with contextlib.suppress(ValueError):
        if abs(value := float(cell)) < 3e38:  # Not NaN, and within float32.
            return value
    raise ValueError(f"{name} is {cell!r:.40}. Write a number such as 3.5, with a decimal point.")


def _label(cells: list[Any], names: list[str], columns: Columns, labelled: bool) -> Any:
    """A label that cannot be read stops training, but not prediction."""
    try:
        return label_in(cells, names, columns) if columns.label else None
    except ValueError:
        if labelled:
            raise
        return None


def _is_value(cell: Any) -> bool:
    return cell is not None and not isinstance(cell, Formula)


def _check_cell(cell: Any, name: str, is_label: bool) -> None:
    if cell is None:
        remedy = f", or leave such rows out with --skip_labels={labels.EMPTY}" * is_label
        raise ValueError(f"the record has no {name!r}. Add it{remedy}.")
    if isinstance(cell, Formula):
        raise ValueError(cell.fault)
    if isinstance(cell, Nested) and not is_label:
        raise ValueError(
            f"{name!r} holds a list or an object, not a text. Join it into one string, or name "
            "another column in --text_column."
        )


def _is_total(cells: list[Any], columns: Columns) -> bool:
    """Whether a row starts with a word such as Total, and has no other text."""
    filled = [key_of(cell) for cell in cells if is_filled([cell])]
    text = key_of(cells[columns.text])
    has_text = any(map(str.isalpha, text)) and not _TOTAL.fullmatch(text)
    return bool(filled and _TOTAL.fullmatch(filled[0])) and not has_text


def _folder_examples(
    folder: str, options: TableOptions, labelled: bool | None
) -> Iterator[Example]:
    """A file per text, in a folder per class. Texts to predict may lie in the folder itself."""

    def entries(parent: str, folders: bool) -> list[str]:
        names = [name for name in storage.names_in(parent) if name[0] != "."]
        paths = [os.path.join(parent, n) for n in names if n.lower() not in _SYSTEM_FILES]
        return [path for path in paths if storage.is_folder(path) == folders]

    classes = entries(folder, folders=True)
    if labelled and not classes:
        raise UserError(f"{folder} has no folder per class in it. Name a file, or add them.")
    if not labelled and list(options.keep_columns or ["file"]) not in (["file"], ["all"]):
        raise UserError(f"{folder} is a folder. Its only column to keep is --keep_columns=file.")
    for inner in (path for parent in classes for path in entries(parent, folders=True)):
        raise UserError(
            f"{inner} is a folder inside a class, so its texts would be left out. Name the folder "
            f"that holds the classes, such as {os.path.dirname(inner)}, or move the texts up."
        )
    paths = [path for parent in classes or [folder] for path in entries(parent, folders=False)]
    if not paths:
        raise UserError(f"{folder} has no texts. Check that it is the right folder.")
    announced: set[str] = set()
    for path in paths:
        lines = read_lines(path, options.encoding, announced=announced)
        has_label = classes and labelled is not False
        label = os.path.basename(os.path.dirname(path)) if has_label else None
        kept = (("file", path),) if options.keep_columns and not labelled else ()
        yield Example("\n".join(line for _, line in lines), None, label, path, kept=kept)
