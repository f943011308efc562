"""Reads the first visible sheet of an xlsx file."""

import itertools
import zipfile
from collections.abc import Iterator
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers.cells import Formula, Row
from bert_tf.readers.number_formats import shown


def read_sheet(path: str, sample_rows: int) -> Iterator[Row]:
    """The rows, all as wide as the widest of the first `sample_rows`."""
    rows = _rows(path)
    sample = list(itertools.islice(rows, sample_rows))
    width = max((len(cells) for _, cells in sample), default=0)
    for number, cells in itertools.chain(sample, rows):
        padding = [""] * (width - len(cells))
        yield number, cells[:width] + padding


def _rows(path: str) -> Iterator[Row]:
    """Without the empty cells and rows at the end, of which formatting can leave millions."""
    # The values of formulas take a second reading, which goes only as far as the last formula.
    saved = enumerate(_sheet(path, values=True), 1)
    last = 0
    for number, row in enumerate(_sheet(path, values=False), 1):
        filled = {n: cell for n, cell in enumerate(row) if cell.value is not None}
        if not filled:
            continue
        values = row
        if any(cell.data_type == "f" for cell in filled.values()):
            values = next(same for n, same in saved if n == number)
        cells = [""] * (max(filled) + 1)
        for n, cell in filled.items():
            cells[n] = _text(cell, values[n])
        yield from ((empty, []) for empty in range(last + 1, number))
        yield number, cells
        last = number


def _text(written: Any, saved: Any) -> str:
    if saved.value is None and saved.data_type == "n":
        return Formula(getattr(written.value, "text", written.value))
    if isinstance(saved.value, str):
        return saved.value.replace("_x000D_", "")  # Excel's escaped CR.
    return shown(saved.value, saved.number_format)


def _sheet(path: str, values: bool) -> Iterator[Any]:
    import openpyxl

    try:
        with storage.open_bytes(path) as file:
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=values).worksheets
            sheet, *others = [sheet for sheet in sheets if sheet.sheet_state == "visible"] or sheets
            if others and not values:
                names = ", ".join(repr(other.title) for other in others)
                logging.warning(
                    f"{path}: reading the sheet {sheet.title!r}, and not {names}. To read another, "
                    "move it to the front."
                )
            sheet.reset_dimensions()  # Some programs do not update the size that the file states.
            yield from sheet.iter_rows()
    except UserError:
        raise
    except (zipfile.BadZipFile, KeyError, SyntaxError, OSError, ValueError):
        raise UserError(f"{path} is not a whole xlsx file. Save it again from Excel.") from None
