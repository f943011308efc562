"""Reads a user's own file or folder as Examples."""

import collections
import itertools
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from absl import logging

from bert_tf import storage
from bert_tf.data.example import Example
from bert_tf.data.lines import read_lines
from bert_tf.data.options import TableOptions
from bert_tf.data.tables import SAMPLE_ROWS, Parts, Row, Table, read_table
from bert_tf.errors import UserError

_PAIRS = (
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
    ("question", "context"),
    ("text", "text_pair"),
)
_TEXTS = ("text", "sentence", "text_a", "sentence1", "review", "content", "文本", "内容")
_FIRSTS = {*_TEXTS, *dict(_PAIRS)}
_LABELS = (
    "label",
    "labels",
    "gold_label",
    "class",
    "category",
    "target",
    "sentiment",
    "score",
    "quality",
    "is_duplicate",
    "标签",
    "类别",
)
MADE_BY = "made_by"  # The column in which `augment` marks its rows.
_MARKS = {"1": True, "1.0": True, "true": True, "yes": True, "x": True}
_MARKS |= dict.fromkeys(("0", "0.0", "false", "no", ""), False)
_SYSTEM_FILES = ("thumbs.db", "desktop.ini", "__macosx")
T = TypeVar("T")


class ColumnError(UserError):
    """The wanted columns are not in the table."""


class _Columns(NamedTuple):
    text: int
    pair: int | None
    label: tuple[int, ...]
    are_marks: bool  # Whether each label column is named after a label, and says yes or no.

    @property
    def used(self) -> list[int]:
        return [n for n in (self.text, self.pair, *self.label) if n is not None]


def read_examples(path: str, options: TableOptions, labelled: bool) -> Iterator[Example]:
    """Finds the columns at once, then streams the rows. Labels are read only if `labelled`."""
    if storage.is_folder(path):
        return _folder_examples(path, options.encoding, labelled)
    wanted = {_key(name) for name in (options.text_column, options.label_column) if name}
    table = read_table(path, options, wanted | _FIRSTS)
    sample = list(itertools.islice(table.rows, SAMPLE_ROWS))
    if not any(_is_filled(cells) for _, cells in sample):
        raise UserError(f"{path} has no rows. Check that it is the right file.")
    start, names = _find_header(sample, table, options)
    columns = _find_columns(names, _marked(sample[start:], names), options, labelled, path)
    if start and not table.is_keyed and columns.label:
        _check_header(sample[start - 1 :], columns.label[0], path)
    used = [("text", columns.text), ("pair", columns.pair), *(("label", n) for n in columns.label)]
    found = (f"{role} = {names[n] or f'column {n}'}" for role, n in used if n is not None)
    if names != [""]:
        logging.info("%s: %s", path, ", ".join(found))
    return _examples(itertools.chain(sample[start:], table.rows), names, columns, path)


def remembering(
    read: Callable[[TableOptions], T], options: TableOptions, stored: dict[str, Any] | None
) -> T:
    """Reads with the columns that a model was trained on, where flags name none and they fit."""
    if not stored or options.text_column:
        return read(options)
    remembered = TableOptions.pick(stored | {"encoding": None} | options.given())
    # A name is surely the same column. A number is only a last resort.
    by_name = not (remembered.text_column or "0").isdecimal()
    first, second = (remembered, options) if by_name else (options, remembered)
    try:
        return read(first)
    except ColumnError:
        return read(second)


def _key(name: str) -> str:
    return " ".join(name.lower().split())


def _is_filled(cells: list[str | None]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)


def _find_header(sample: list[Row], table: Table, options: TableOptions) -> tuple[int, list[str]]:
    """The index of the first data row, and the columns' names: empty ones if there are none."""
    if table.is_keyed:
        return 1, sample[0][1]
    filled = [(index, cells) for index, (_, cells) in enumerate(sample) if _is_filled(cells)]
    width = collections.Counter(len(cells) for _, cells in filled[::-1]).most_common(1)[0][0]
    if not options.header:
        return 0, [""] * width
    named = _key(options.text_column or "0")
    wanted = _FIRSTS if named.isdecimal() else {named}
    for index, cells in filled[: 1 if table.is_plain else 20]:  # A title may come first.
        if wanted & set(map(_key, cells)) and (len(cells) > 1 or width == 1):
            return index + 1, cells
    if table.is_plain:
        return 0, [""]
    index, cells = max(filled[:20], key=lambda row: min(sum(map(bool, row[1])), width))
    return index + 1, cells


def _marked(rows: list[Row], names: list[str]) -> list[int]:
    """The named columns that hold only yes and no."""
    return [
        number
        for number, name in enumerate(names)
        if name
        and _key(name) != MADE_BY
        and all(
            _key("".join(filter(None, cells[number : number + 1]))) in _MARKS for _, cells in rows
        )
    ]


def _find_columns(
    names: list[str], marked: list[int], options: TableOptions, labelled: bool, path: str
) -> _Columns:
    keys = [_key(name) for name in names]

    def find(flag: str, given: str | None, usual: tuple[str, ...]) -> int:
        for name in [_key(given)] if given else usual:
            if keys.count(name) > 1:
                raise UserError(f"{path} has two columns named {name}. Give --{flag} a number.")
            if name in keys:
                return keys.index(name)
        if given and given.isdecimal() and int(given) < len(keys):
            return int(given)
        have = ", ".join(repr(name[:30]) for name in names[:20]) if any(names) else len(names)
        raise ColumnError(
            f"{path}: found no {flag.replace('_', ' ')}{f' {given!r}' if given else ''} among its "
            f"columns ({have}). Give --{flag} a name or a 0-based number; add --header=false if "
            "the first row is data, and --column_separator if the columns were not told apart."
        )

    pairs = {first: second for first, second in _PAIRS if second in keys}
    if keys == [""] and not options.text_column:
        text = 0
    else:
        text = find("text_column", options.text_column, (*pairs, *_TEXTS))
    pair = None
    if options.pair_column != "none" and (options.pair_column or keys[text] in pairs):
        pair = find("pair_column", options.pair_column or pairs[keys[text]], ())
    given = options.label_column
    if not labelled:
        label = []
    elif not given and len(marked) > 1 and not {*_LABELS} & {*keys}:
        label = marked
    else:
        several = given.split(",") if given and _key(given) not in keys else [given or ""]
        label = [find("label_column", name.strip(), _LABELS) for name in several]
    if text in label:
        raise UserError(f"{path}: --text_column and --label_column name the same column.")
    return _Columns(text, pair, tuple(label), len(label) > 1 and {*label} <= {*marked})


def _check_header(rows: list[Row], label: int, path: str) -> None:
    (line, header), *data = rows
    if any(cells[label : label + 1] == [header[label]] and cells != header for _, cells in data):
        raise ColumnError(
            f"{path}:{line}: this row looks like data, since {header[label]!r} is a label further "
            "down. Add --header=false."
        )


def _examples(
    rows: Iterator[Row], names: list[str], columns: _Columns, path: str
) -> Iterator[Example]:
    named = max((n + 1 for n, name in enumerate(names) if name), default=len(names))
    needed = max(named, max(columns.used) + 1)
    made_by = next((n for n, name in enumerate(names) if _key(name) == MADE_BY), None)
    blanks: list[Example] = []
    for line, cells in rows:
        if not _is_filled(cells):
            # With one column, an empty line between others is an empty text.
            blanks += [Example("", None, None, path, line)] * (len(names) == 1)
            continue
        if cells == names:  # A header again, as in files that were joined.
            continue
        if len(cells) < needed or _is_filled(cells[len(names) :]):
            raise UserError(
                f"{path}:{line}: expected {len(names)} columns, found {len(cells)}. Add the "
                "missing cell, or put quotes round a text that holds the separator."
            )
        if lacking := [names[n] for n in columns.used if cells[n] is None]:
            raise UserError(f"{path}:{line}: the record has no {lacking[0]!r}. Add it.")
        pair = None if columns.pair is None else cells[columns.pair]
        label = _label(cells, names, columns, f"{path}:{line}")
        is_made = made_by is not None and _is_filled([cells[made_by]])
        yield from blanks
        blanks.clear()
        yield Example(cells[columns.text], pair, label, path, line, is_made=is_made)


def _label(
    cells: list[str], names: list[str], columns: _Columns, where: str
) -> str | tuple[str, ...] | None:
    if len(columns.label) == 1:
        cell = cells[columns.label[0]]
        return cell.parts if isinstance(cell, Parts) else cell.strip()
    if not columns.are_marks:
        return tuple(cells[n] for n in columns.label) or None
    for n in columns.label:
        if _key(cells[n]) not in _MARKS:
            raise UserError(f"{where}: {names[n]} is {cells[n]!r:.40}. Write 1 or 0.")
    return tuple(names[n].strip() for n in columns.label if _MARKS[_key(cells[n])])


def _folder_examples(folder: str, encoding: str | None, labelled: bool) -> Iterator[Example]:
    """A file per text, in a folder per class. Texts to predict may lie in the folder itself."""

    def entries(parent: str, folders: bool) -> list[str]:
        names = [name for name in storage.names_in(parent) if name[0] != "."]
        paths = [os.path.join(parent, n) for n in names if n.lower() not in _SYSTEM_FILES]
        return [path for path in paths if storage.is_folder(path) == folders]

    classes = entries(folder, folders=True)
    if labelled and not classes:
        raise UserError(f"{folder} has no folder per class in it. Name a file, or add them.")
    for parent in classes or [folder]:
        for path in entries(parent, folders=False):
            text = "\n".join(line for _, line in read_lines(path, encoding))
            yield Example(text, None, os.path.basename(parent) if labelled else None, path)
