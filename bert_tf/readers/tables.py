"""Reads a table in any supported format as rows of strings."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers import delimited, fasttext, records
from bert_tf.readers.annotations import UNANNOTATED
from bert_tf.readers.cells import Formula, Row, cell_of, is_filled, key_of, repeats_header
from bert_tf.readers.lines import BINARY_FORMATS, format_of, read_lines
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sheets import read_sheet

SAMPLE_ROWS = 100
_LATE_KEYS = 5  # So many are warned of.
_SEPARATORS = {"tab": "\t", "space": " ", "none": None}


class Table(NamedTuple):
    rows: Iterator[Row]
    is_keyed: bool = False  # The format has names of its own. They are the first row.
    is_plain: bool = False  # A text per line, which needs no header.


def read_table(
    path: str, options: TableOptions, names: set[str], lines: delimited.Lines | None = None
) -> Table:
    """Opens a table whose columns have some of these lower-case `names`, or numbers.

    `lines` are the file's, if it has been opened already.
    """
    kind = format_of(path)
    if kind in ("xlsx", "xlsm"):
        return Table(read_sheet(path, SAMPLE_ROWS))
    if kind == "parquet":
        return _of_records(parquet_records(path), path)
    if kind in BINARY_FORMATS:
        raise UserError(f"{path}: this spreadsheet format is not read. Save it as xlsx or CSV.")

    def is_record(fields: dict[str, Any]) -> bool:
        return any(isinstance(fields.get(name), str) for name in names if not name.isdecimal())

    rest = iter(lines or read_lines(path, options.encoding))
    sample = list(itertools.islice(rest, SAMPLE_ROWS))
    if not options.column_separator and records.is_json(sample, path):
        return _of_records(
            records.read_records(itertools.chain(sample, rest), path, is_record), path
        )
    if fasttext.fits(sample, options):
        return Table(fasttext.rows(itertools.chain(sample, rest), sample, options), is_keyed=True)

    separator = options.column_separator
    if sample and (hint := sample[0][1].lower()).startswith("sep=") and len(hint) == 5:
        separator = separator or sample[0][1][-1]  # Excel's own way to name the separator.
        del sample[0]
    if separator:
        separator = _SEPARATORS.get(separator, separator)
    else:
        separator = delimited.guess_separator(sample)
        if kind == "csv":
            separator = separator or ","
        elif separator not in ("\t", None) and not _has_names(
            sample, separator, names, options, path
        ):
            separator = None  # Prose has commas too.
    rows = delimited.split(itertools.chain(sample, rest), separator, path)
    return Table(rows, is_plain=separator is None)


def named_rows(rows: Iterable[Row], path: str) -> records.Records:
    """The rows under a header, as records. An empty row gives an empty one."""
    (_, header), *data = rows
    for number, cells in data:
        if formula := next((cell for cell in cells if isinstance(cell, Formula)), None):
            raise UserError(f"{path}:{number}: {formula.fault}")
        if is_filled(cells[len(header) :]):
            raise UserError(
                f"{path}:{number}: expected {len(header)} columns, found {len(cells)}. Put quotes "
                "round a cell that holds the separator."
            )
        is_data = is_filled(cells) and not repeats_header(cells, header)
        yield number, dict(zip(header, cells, strict=False)) if is_data else {}


def parquet_records(path: str) -> records.Records:
    import pyarrow
    import pyarrow.parquet

    try:
        with storage.open_bytes(path) as file:
            batches = pyarrow.parquet.ParquetFile(file).iter_batches(4096)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file ({error}). Copy it again.") from None


def _has_names(
    sample: list[tuple[int, str]], separator: Any, names: set[str], options: TableOptions, path: str
) -> bool:
    """Whether the lines start like a table. Prose puts a space after each of its commas."""
    if any(name.isdecimal() and name != "0" for name in names):
        return True
    for number, line in sample[:10]:
        cells = line.split(separator)
        keys = [key_of(cell.strip(' "')) for cell in cells]
        if not (known := names.intersection(keys)):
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
    kind = next((type(record) for _, record in sample if record is not None), str)

    def checked() -> records.Records:
        for number, record in itertools.chain(sample, found):
            if isinstance(record, dict | list) and type(record) is not kind:
                raise UserError(f"{path}:{number}: this record is unlike the first. Correct it.")
            if kind in (dict, list) and type(record) is not kind:
                raise UserError(f'{path}:{number}: expected an object, such as {{"text": "..."}}.')
            yield number, record if kind in (dict, list) else {"text": record}

    if kind is list:
        return Table((number, list(map(cell_of, row))) for number, row in checked())
    return Table(_keyed_rows(checked(), path), is_keyed=True)


def _keyed_rows(found: records.Records, path: str) -> Iterator[Row]:
    named = ((number, records.lower_keys(record)) for number, record in found)
    sample = list(itertools.islice(named, SAMPLE_ROWS))
    keys = list(dict.fromkeys(key for _, record in sample for key in record))
    yield 0, keys
    known = set(keys)
    for number, record in itertools.chain(sample, named):
        if len(known) < len(keys) + _LATE_KEYS and (late := record.keys() - known):
            logging.warning(
                f"{path}:{number}: the key {min(late)!r} is not read, since none of the first "
                f"{SAMPLE_ROWS} rows has it. If you need it, add it to the first row, as null."
            )
            known |= late
        values = [record.get(key, UNANNOTATED) for key in keys]
        yield number, [None if value is UNANNOTATED else cell_of(value) for value in values]
