"""Reads a source in any supported format as rows of strings."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import delimited, fasttext, records
from bert_tf.readers.annotations import UNANNOTATED
from bert_tf.readers.cells import Formula, Nested, Row, cell_of, is_filled, key_of, repeats_header
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import SAMPLE_ROWS, Content, Source

_MOST_LATE_KEYS = 5  # No more warnings than this are given of keys that the first rows lack.
_SEPARATORS = {"tab": "\t", "space": " ", "none": None}


class Table(NamedTuple):
    rows: Iterator[Row]
    is_keyed: bool = False  # The format has names of its own. They are the first row.
    is_plain: bool = False  # A text per line, which needs no header.


def read_table(source: Source, options: TableOptions, names: set[str]) -> Table:
    """Opens a table whose columns have some of these lower-case `names`, or numbers."""
    if source.content is Content.CELLS:
        return Table(source.rows(None))

    def is_record(fields: dict[str, Any]) -> bool:
        values = [fields.get(name) for name in names if not name.isdecimal()]
        values += [records.value_at(fields, name) for name in names if "." in name]
        return any(isinstance(value, str) for value in values)

    if source.content is not Content.LINE or not options.column_separator:
        found = source.records(options.encoding, is_record)
        if found is not None:
            return _of_records(found, source.name)

    sample = source.first_rows(options.encoding)
    lines = source.rows(options.encoding)
    if fasttext.fits(sample, options):
        return Table(fasttext.rows(lines), is_keyed=True)
    separator = options.column_separator
    first_line = sample[0][1] if sample else ""
    if first_line[:-1].lower() == "sep=":  # Excel's own way to name the separator.
        separator = separator or first_line[-1]
        del sample[0]
        next(lines)
    if separator:
        separator = _SEPARATORS.get(separator, separator)
    else:
        separator = _find_separator(sample, source, options, names)
    return Table(delimited.split(lines, separator, source.name), is_plain=separator is None)


def named_rows(rows: Iterable[Row], path: str) -> records.Records:
    """The rows under a header, as records. An empty row gives an empty one."""
    (_, header), *data = rows
    for number, cells in data:
        for cell in cells:
            if isinstance(cell, Formula):
                raise UserError(f"{path}:{number}: {cell.fault}")
        if is_filled(cells[len(header) :]):
            raise UserError(
                f"{path}:{number}: expected {len(header)} columns, found {len(cells)}. Put quotes "
                "round a cell that holds the separator."
            )
        is_data = is_filled(cells) and not repeats_header(cells, header)
        yield number, dict(zip(header, cells, strict=False)) if is_data else {}


def find_nested(wanted: Collection[str], header: Sequence[str], sample: Sequence[Row]) -> list[str]:
    """Those of the `wanted` names that are no column's, but lead into the cells of one."""
    keys = list(map(key_of, header))
    found = []
    for name in dict.fromkeys(wanted):
        is_inside = any(name.startswith(f"{key}.") for key in keys) and name not in keys
        if is_inside and any(_cell_at(name, keys, cells) is not None for _, cells in sample):
            found.append(name)
    return found


def with_nested(rows: Iterable[Row], header: Sequence[str], nested: Sequence[str]) -> Iterator[Row]:
    """Adds a column for each dotted name in `nested`, after those of the header."""
    keys = list(map(key_of, header))
    for number, cells in rows:
        lacking = [None] * (len(keys) - len(cells))
        added = [_cell_at(name, keys, cells) for name in nested]
        yield number, [*cells[: len(keys)], *lacking, *added, *cells[len(keys) :]]


def _cell_at(dotted: str, keys: Sequence[str], cells: Sequence[Any]) -> str | None:
    values = (cell.value if isinstance(cell, Nested) else cell for cell in cells)
    value = records.value_at(dict(zip(keys, values, strict=False)), dotted)
    return None if value is records.ABSENT else cell_of(value)


def _find_separator(
    sample: list[tuple[int, str]], source: Source, options: TableOptions, names: set[str]
) -> str | None:
    separator = delimited.guess_separator(sample)
    if source.format == "csv":
        return separator or ","
    if separator is None or separator == "\t":
        return separator
    # Prose has commas too, so only a header shows that they divide columns.
    return separator if _has_names(sample, separator, names, options, source.name) else None


def _has_names(
    sample: list[tuple[int, str]], separator: str, names: set[str], options: TableOptions, path: str
) -> bool:
    """Whether the lines start like a table. Prose puts a space after each of its commas."""
    if any(name.isdecimal() and name != "0" for name in names):
        return True
    for number, line in sample[:10]:
        cells = line.split(separator)
        keys = [key_of(cell.strip(' "')) for cell in cells]
        known = names.intersection(keys)
        if not known:
            continue
        is_spaced = any(cell.lstrip('"').startswith(" ") for cell in cells[1:])
        if not is_spaced or len(known) > 1 or key_of(options.text_column or "-") in known:
            return True
        if all(len(key.split()) == 1 for key in keys):
            raise UserError(
                f"{path}:{number}: {line!r:.60} may be a header or a text. Give "
                f"--column_separator='{separator}' or --column_separator=none."
            )
    return False


def _of_records(found: records.Records, path: str) -> Table:
    """Objects name their cells, lists are rows as a CSV has them, and anything else is a text."""
    sample = list(itertools.islice(found, SAMPLE_ROWS))
    first_type = next((type(record) for _, record in sample if record is not None), str)
    are_texts = first_type not in (dict, list)

    def checked() -> records.Records:
        for number, record in itertools.chain(sample, found):
            if type(record) is not first_type:
                if isinstance(record, dict | list):
                    raise UserError(
                        f"{path}:{number}: this record is unlike the first. Correct it."
                    )
                if not are_texts:
                    raise UserError(
                        f'{path}:{number}: expected an object, such as {{"text": "..."}}.'
                    )
            yield number, {"text": record} if are_texts else record

    if first_type is list:
        return Table((number, list(map(cell_of, row))) for number, row in checked())
    return Table(_keyed_rows(checked(), path), is_keyed=True)


def _keyed_rows(found: records.Records, path: str) -> Iterator[Row]:
    named = ((number, records.lower_keys(record)) for number, record in found)
    sample = list(itertools.islice(named, SAMPLE_ROWS))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    yield 0, keys
    known = set(keys)
    for number, record in itertools.chain(sample, named):
        if len(known) < len(keys) + _MOST_LATE_KEYS and not known.issuperset(record):
            late = record.keys() - known
            logging.warning(
                f"{path}:{number}: the key {min(late)!r} is not read, since none of the first "
                f"{SAMPLE_ROWS} rows has it. If you need it, add it to the first row, as null."
            )
            known |= late
        values = [record.get(key, UNANNOTATED) for key in keys]
        yield number, [None if value is UNANNOTATED else cell_of(value) for value in values]
