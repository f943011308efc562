"""For readers that choose their columns by what the header has."""

import contextlib
import copy
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

from bert_tf import storage
from bert_tf.readers.cells import is_filled, key_of
from bert_tf.readers.columns import KNOWN_NAMES
from bert_tf.readers.example import Example
from bert_tf.readers.header_row import find_header
from bert_tf.readers.lines import read_lines
from bert_tf.readers.options import TableOptions
from bert_tf.readers.tables import SAMPLE_ROWS, read_table
from bert_tf.readers.texts import read_examples

Read = Callable[[TableOptions, bool], Iterator[Example]]  # The columns, and whether labelled.


def peek(
    path: str, options: TableOptions, usual: Collection[str], rereads: bool = False
) -> tuple[list[str], Read]:
    """The columns' names as keys, and a way to read the rows. The file may be a pipe.

    `usual` are names that show a header, beside those that every reader knows. If the caller
    `rereads`, the lines stay in memory.
    """
    if storage.is_folder(path):
        return [], lambda chosen, labelled: read_examples(path, chosen, labelled)
    first, lines = itertools.tee(read_lines(path, options.encoding))
    named = {key_of(name) for name in (options.text_column, options.label_column) if name}
    table = read_table(path, options, {*named, *usual, *KNOWN_NAMES}, first)
    sample, names = list(itertools.islice(table.rows, SAMPLE_ROWS)), list[str]()
    if any(is_filled(cells) for _, cells in sample):
        names = find_header(sample, table, options, usual)[1]
    return list(map(key_of, names)), lambda chosen, labelled: read_examples(
        path, chosen, labelled, lines=copy.copy(lines) if rereads else lines
    )


def first_of(wanted: Sequence[str], names: Collection[str]) -> str | None:
    return next((name for name in wanted if name in names), None)


def name_of(column: str | None, names: Sequence[str]) -> str | None:
    """The key of a column that a flag gives by its name or its number."""
    if column is None or (key := key_of(column)) in names:
        return column and key_of(column)
    with contextlib.suppress(ValueError, IndexError):
        return names[int(key)] or f"column_{key}"
    return key
