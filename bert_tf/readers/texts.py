"""Turns the rows of a table, or the files of a folder, into texts with their labels."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import column_names, folders, labels, tables
from bert_tf.readers.cells import Formula, Nested, Row, exact, is_filled, key_of, repeats_header
from bert_tf.readers.columns import MADE_BY, ColumnError, Columns, describe, find_columns, label_in
from bert_tf.readers.example import Example
from bert_tf.readers.header_row import check_header, find_header
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import SAMPLE_ROWS, Content, Source, open_source

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|合计|总计|合計|總計|小计)\s*[:：]?")
_LARGEST_NUMBER = 3e38  # Within float32.
T = TypeVar("T")


def read_examples(
    source: str | Source,
    options: TableOptions,
    labelled: bool | None,
    *,
    several: bool = False,
    pair_may_be_list: bool = False,
) -> Iterator[Example]:
    """Finds the columns at once, then streams the rows.

    Labels are required if `labelled`, ignored if it is False, and read where there are any if it
    is None. Unless they are required, every row gives an Example, with its --keep_columns.
    `several` is --label_type=multi.
    """
    source = open_source(source)
    if source.content is Content.FOLDER:
        return _skipping(folders.read_texts(source.name, options, labelled), options, labelled)
    path = source.name
    table, sample = _open_table(source, options, ())
    if not sample:
        raise UserError(f"{path} has no rows. Check that it is the right file.")
    start, header = find_header(sample, table, options)
    first_rows = sample[start:]
    rows: Iterator[Row] = itertools.chain(first_rows, table.rows)
    if not table.is_keyed:
        rows = itertools.filterfalse(lambda row: repeats_header(row[1], header), rows)
    rows = _data_rows(rows, header, table.is_keyed and not labelled, path)
    nested = tables.find_nested(_named_by_flags(options), header, first_rows)
    if nested:
        first_rows = list(tables.with_nested(first_rows, header, nested))
        rows = tables.with_nested(rows, header, nested)

    names = [*header, *nested]
    columns = find_columns(names, first_rows, options, labelled, path, several)
    if start and not table.is_keyed:
        if not nested:  # A dotted name that was found proves the header.
            check_header(sample[start - 1 :], columns, options, path)
        if any(is_filled(cells) for _, cells in sample[: start - 1]):
            line = sample[start - 1][0]
            logging.info(f"{path}: the header is line {line}. What is above is not read.")
    if names != [""]:
        describe(names, first_rows, columns, path)
    needs_labels = bool(labelled) and labels.EMPTY not in (options.skip_labels or ())
    examples = _examples(rows, names, columns, needs_labels, pair_may_be_list, path)
    return _skipping(examples, options, labelled)


def peek_at_columns(
    source: Source, options: TableOptions, usual: Collection[str], more: Iterable[str | None] = ()
) -> list[str]:
    """The columns' names in lower case, for a reader that chooses by what the table has.

    `usual` are names that show a header, beside those that every reader knows. Dotted names, in
    `options` or in `more`, are listed if they lead somewhere.
    """
    if source.content is Content.FOLDER:
        return []
    table, sample = _open_table(source, options, usual)
    if not sample:
        return []
    start, header = find_header(sample, table, options, usual)
    wanted = [*_named_by_flags(options), *(key_of(name) for name in more if name)]
    return [*map(key_of, header), *tables.find_nested(wanted, header, sample[start:])]


def with_stored_columns(
    read: Callable[[TableOptions], T], options: TableOptions, stored: dict[str, Any] | None
) -> T:
    """Reads with the columns that a model was trained on, where flags name none and they fit."""
    if stored and not options.number_columns:  # The model cannot do without these.
        options = dataclasses.replace(options, number_columns=stored.get("number_columns"))
    if not stored or options.text_column:
        return read(options)
    not_inherited = {"encoding": None, "keep_columns": None}
    trained = TableOptions.pick(stored | not_inherited | options.non_default())
    options = dataclasses.replace(options, skip_labels=trained.skip_labels, offsets=trained.offsets)
    # A name is surely the same column in another file. A number is only a last resort.
    label_column = None if trained.column_separator else trained.label_column
    has_names = not (trained.text_column or label_column or "0").isdecimal()
    first, second = (trained, options) if has_names else (options, trained)
    try:
        return read(first)
    except ColumnError:
        return read(second)


def read_to_predict(
    source: str | Source, options: TableOptions, stored: dict[str, Any] | None
) -> Iterator[Example]:
    """Texts without labels. `stored` are the columns that the model was trained on."""
    source = open_source(source)
    return with_stored_columns(lambda table: read_examples(source, table, False), options, stored)


def _open_table(
    source: Source, options: TableOptions, usual: Collection[str]
) -> tuple[tables.Table, list[Row]]:
    """The table, and its first rows, which are taken out of it; none if they are all empty."""
    typed = {key_of(name) for name in (options.text_column, options.label_column) if name}
    outer = {name.partition(".")[0] for name in typed}
    with source.peeking():
        table = tables.read_table(source, options, {*typed, *outer, *usual, *column_names.KNOWN})
        sample = list(itertools.islice(table.rows, SAMPLE_ROWS))
    return table, sample if any(is_filled(cells) for _, cells in sample) else []


def _named_by_flags(options: TableOptions) -> list[str]:
    names = [options.text_column, options.pair_column, *(options.label_column or "").split(",")]
    names += [*(options.number_columns or ()), *(options.keep_columns or ())]
    return [key_of(str(name)) for name in names if name]


def _skipping(
    examples: Iterator[Example], options: TableOptions, labelled: bool | None
) -> Iterator[Example]:
    if labelled is False or not options.skip_labels:
        return examples
    return labels.skipping(examples, options.skip_labels, keeps_rows=not labelled)


def _data_rows(rows: Iterator[Row], names: list[str], every_row: bool, path: str) -> Iterator[Row]:
    """Leaves out empty rows, unless `every_row` is wanted."""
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
    rows: Iterator[Row],
    names: list[str],
    columns: Columns,
    labelled: bool,
    pair_may_be_list: bool,
    path: str,
) -> Iterator[Example]:
    required = columns.used if labelled else columns._replace(label=()).used
    may_be_nested = (*columns.label, columns.pair) if pair_may_be_list else columns.label
    named = [n for n, name in enumerate(names) if name] or range(len(names))
    fewest_cells = 1 + max([*required, *(n for n in named if n not in columns.label)])
    keys = list(map(key_of, names))
    made_by = keys.index(MADE_BY) if MADE_BY in keys else None
    to_keep = [(names[n] or f"column_{n}", n) for n in columns.kept]

    earlier_labels: set[Any] = set()  # A last row that has one of them is no row of totals.
    line = 0
    cells: list[Any] = []
    label = None
    for line, cells in rows:
        if len(cells) != len(names):
            if len(cells) < fewest_cells or is_filled(cells[len(names) :]):
                raise UserError(
                    f"{path}:{line}: expected {len(names)} columns, found {len(cells)}. Add the "
                    "missing cell, or put quotes round a text that holds the separator."
                )
            cells = cells + [None] * (len(names) - len(cells))
        if labelled and len(earlier_labels) < labels.MAX_LABELS:
            earlier_labels.add(label)
        try:
            for n in required:
                if type(cells[n]) is not str:
                    _check_cell(cells[n], names[n], n in columns.label, n in may_be_nested)
            has_label = labelled or all(_is_value(cells[n]) for n in columns.label)
            label = _label(cells, names, columns, labelled) if has_label else None
            numbers: tuple[float, ...] = ()
            if columns.numbers:
                numbers = tuple(_number(exact(cells[n]), names[n]) for n in columns.numbers)
        except ValueError as error:
            raise UserError(f"{path}:{line}: {error}") from None
        pair = None if columns.pair is None else cells[columns.pair]
        is_made = made_by is not None and is_filled([cells[made_by]])
        kept = tuple([(name, cells[n] or "") for name, n in to_keep]) if to_keep else ()
        yield Example(cells[columns.text], pair, label, path, line, None, is_made, kept, numbers)

    if len(names) > 1 and _is_total(cells, columns):
        fault = f"{path}:{line}: this looks like a row of totals, not an example. Remove it."
        if labelled and label not in earlier_labels:
            raise UserError(fault)
        logging.warning(fault)


def _number(cell: str, name: str) -> float:
    with contextlib.suppress(ValueError):
        value = float(cell)
        if abs(value) < _LARGEST_NUMBER:  # This refuses NaN too.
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


def _check_cell(cell: Any, name: str, is_label: bool, may_be_nested: bool) -> None:
    if cell is None:
        remedy = "Add it"
        if is_label:
            remedy += f", or leave such rows out with --skip_labels={labels.EMPTY}"
        raise ValueError(f"the record has no {name!r}. {remedy}.")
    if isinstance(cell, Formula):
        raise ValueError(cell.fault)
    if isinstance(cell, Nested) and not may_be_nested:
        raise ValueError(
            f"{name!r} holds a list or an object, not a text. Join it into one string; or give the "
            f"flag, such as --text_column, another column or a part of this one: {name}.KEY."
        )


def _is_total(cells: list[Any], columns: Columns) -> bool:
    """Whether a row starts with a word such as Total, and has no other text."""
    filled = [key_of(cell) for cell in cells if is_filled([cell])]
    text = key_of(cells[columns.text])
    has_text = any(map(str.isalpha, text)) and not _TOTAL.fullmatch(text)
    return bool(filled and _TOTAL.fullmatch(filled[0])) and not has_text
