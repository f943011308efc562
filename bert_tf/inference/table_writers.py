"""Writes rows as the file that its name promises. Text stays text, and is never a formula."""

import csv
import io
import itertools
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import numpy as np
from absl import logging

from bert_tf.errors import UserError
from bert_tf.tasks import results

Rows = list[list[Any]]  # A header, then a chunk of the table.
MAX_SHEET_ROWS = 1_048_576
MAX_SHEET_CELL = 32_767


def write(file_format: str, chunks: Iterable[Rows], output: IO[bytes]) -> None:
    if file_format in ("xlsx", "parquet"):
        with tempfile.TemporaryFile() as file:  # Their libraries cannot write to a bucket.
            write_file = _write_xlsx if file_format == "xlsx" else _write_parquet
            write_file(chunks, file)
            file.seek(0)
            shutil.copyfileobj(file, output)
        return
    as_text: Callable[[Rows], str] = as_csv if file_format == "csv" else results.as_tsv
    for rows in _with_one_header(chunks):
        output.write(as_text(rows).encode(errors="replace"))
        output.flush()


def _with_one_header(chunks: Iterable[Rows]) -> Iterator[Rows]:
    for number, rows in enumerate(chunks):
        yield rows if number == 0 else rows[1:]


def as_csv(rows: Rows) -> str:
    def cell(value: Any) -> str:
        return results.as_text(value) if isinstance(value, str) else results.as_numbers(value)

    text = io.StringIO()
    csv.writer(text).writerows(map(cell, row) for row in rows)
    return text.getvalue()


def _plain(value: Any) -> Any:
    """A string that can be encoded, or a Python number with the digits that a TSV shows."""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, np.ndarray):
        return results.as_numbers(value)
    return int(value) if str(value).lstrip("-").isdecimal() else float(str(value))


def _write_xlsx(chunks: Iterable[Rows], file: IO[bytes]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Answers")
    cut = 0

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = ILLEGAL_CHARACTERS_RE.sub(" ", value).translate({0xFFFE: " ", 0xFFFF: " "})
        made = WriteOnlyCell(sheet, text)
        made.data_type = "s"
        return made

    rows = itertools.chain.from_iterable(_with_one_header(chunks))
    try:
        for number, row in enumerate(rows, 1):
            if number > MAX_SHEET_ROWS:
                raise UserError(
                    f"A sheet holds only {MAX_SHEET_ROWS:,} rows. End --output_file in .csv or "
                    ".parquet."
                )
            values = list(map(_plain, row))
            cut += sum(isinstance(value, str) and len(value) > MAX_SHEET_CELL for value in values)
            sheet.append(list(map(cell, values)))
    finally:
        book.save(file)  # It also removes the library's own temporary file.
    if cut:
        logging.warning("%d cells are cut to the %d characters that fit.", cut, MAX_SHEET_CELL)


def _write_parquet(chunks: Iterable[Rows], file: IO[bytes]) -> None:
    import pyarrow
    import pyarrow.parquet

    tables = (
        pyarrow.table([list(map(_plain, column)) for column in zip(*rows, strict=True)], names)
        for names, *rows in chunks
    )
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
