"""Finds the row that names a table's columns, and refuses one that may as well be data."""

import re
import statistics
from collections.abc import Collection
from typing import Any

from bert_tf.readers import column_names
from bert_tf.readers.cells import Row, is_filled, key_of
from bert_tf.readers.columns import ColumnError, Columns, is_prose
from bert_tf.readers.options import TableOptions
from bert_tf.readers.tables import Table

_TITLE_ROWS = 20  # The header is looked for among this many first rows.
_FEWEST_TEXTS = 3  # To show that a column holds sentences, so that a single word is its name.
_NUMBER = re.compile(r"\s*[-+]?\d*\.?\d+\s*")
_NAME = re.compile(r"[A-Za-z_][\w.-]*|[^\W\d]{1,4}|")


def find_header(
    sample: list[Row], table: Table, options: TableOptions, usual: Collection[str] = ()
) -> tuple[int, list[str]]:
    """The index of the first data row, and the columns' names: empty ones if there are none.

    What is above the header is a title, which is narrower than the table. So a word such as
    review further down is data. `usual` are a reader's own names for its columns.
    """
    if table.is_keyed:
        return 1, sample[0][1]
    filled = [(index, cells) for index, (_, cells) in enumerate(sample) if is_filled(cells)]
    width = statistics.mode(len(cells) for _, cells in filled[::-1])
    if not options.header:
        return 0, [""] * width
    named = key_of(options.text_column or "0")
    wanted = column_names.ANY_TEXT if named.isdecimal() else {named}
    if table.is_plain:
        index, cells = filled[0]
        return (index + 1, cells) if key_of(cells[0]) in wanted else (0, [""])

    extent = statistics.mode(_extent(cells) for _, cells in filled[::-1])
    known = {*column_names.KNOWN, *usual}
    first_wide = next(index for index, cells in filled if _is_wide(cells, extent))
    for index, cells in filled[:_TITLE_ROWS]:
        keys = set(map(key_of, cells))
        if not keys & {*wanted, *usual} or (len(cells) == 1 and width > 1):
            continue
        # A title with a comma, or a row of group names, may be as wide as the table. Then this row
        # must be fuller than the one above it, and surely the header.
        is_sure = (named in keys and not named.isdecimal()) or len(keys & known) > 1
        if index <= first_wide or (is_sure and _count(cells) > _count(sample[index - 1][1])):
            return index + 1, cells
    return first_wide + 1, sample[first_wide][1]


def _count(cells: list[Any]) -> int:
    return sum(is_filled([cell]) for cell in cells)


def _extent(cells: list[Any]) -> int:
    """The width of a row, without the empty cells at its end."""
    return max((n for n, cell in enumerate(cells, 1) if is_filled([cell])), default=0)


def _is_wide(cells: list[Any], extent: int) -> bool:
    """Whether a row reaches the table's last column, or has room to and fills most of the rest."""
    return _extent(cells) >= extent or (len(cells) >= extent and 2 * _count(cells) > extent)


def check_header(rows: list[Row], columns: Columns, options: TableOptions, path: str) -> None:
    """Refuses a first row that may be data. A name that a flag gives leaves no doubt."""
    (line, header), *rest = rows
    keys = list(map(key_of, header))
    typed = {key_of(name) for name in (options.text_column, options.label_column) if name}
    if any(key in typed and not key.isdecimal() for key in keys):
        return
    data = [cells for _, cells in rest if len(cells) >= len(header) and cells != header]
    below = [[cells[n] for cells in data if cells[n].strip()] for n in range(len(header))]
    name = header[columns.text].strip()
    remedy = f"give --text_column={name!r:.60}" if name else "write a name above the texts"
    reason = _doubt(header, below, columns)
    if reason:
        raise ColumnError(
            f"{path}:{line}: this row looks like data, since {reason}. If it is, add "
            f"--header=false and give the columns by number; if not, {remedy}."
        )


def _doubt(header: list[str], below: list[list[str]], columns: Columns) -> str | None:
    """Why the row may be data. `below` has the cells of each column."""
    known = [n for n, cell in enumerate(header) if key_of(cell) in column_names.KNOWN]
    if len(known) > 1:
        return None
    for n in columns.label[:1]:
        if header[n] in below[n]:
            return f"{header[n]!r} is a label further down"
    if known:
        (n,) = known
        names_texts = key_of(header[n]) in column_names.ANY_TEXT
        has_no_texts = names_texts and not any(map(is_prose, below[n]))
        is_a_class = header[n] in below[n] or has_no_texts
        if is_a_class and any(map(is_prose, header)):
            return f"it holds a sentence, and {header[n]!r} is like the cells under it"
        return None
    filled = [cell for cell in header if cell]
    if filled == [str(number) for number in range(len(filled))]:
        return None  # pandas numbers the columns that have no names.
    for n, (cell, values) in enumerate(zip(header, below, strict=True)):
        are_numbers = all(map(_NUMBER.fullmatch, values))
        are_classes = n in columns.label and len(set(values)) <= len(values) / 2
        if values and (are_numbers or are_classes) and not _NUMBER.fullmatch(cell):
            return None  # A word above numbers or classes is their name.
    texts = below[columns.text]
    are_sentences = len(texts) >= _FEWEST_TEXTS and all(map(is_prose, texts))
    if are_sentences and _NAME.fullmatch(header[columns.text].strip()):
        return None
    return "it has none of the usual names"
