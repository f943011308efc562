"""A table's cells are strings. Subclasses of str keep the value that such a string stands for."""

import ast
import json
import math
import re
from typing import Any

Row = tuple[int, list[Any]]  # A line number and its cells. A field that a record lacks is None.
_ARRAY = re.compile(r"array\((\[.*?]),?\s*(dtype=\w+)?\)", re.DOTALL)
_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


class Nested(str):
    """A cell that held a list or an object."""

    value: Any


class Amount(str):
    """A number as a sheet shows it, such as 12.5% or 1,235. `exact` is 0.125 or 1234.56."""

    exact: str


class Formula(str):
    """A spreadsheet's formula whose value was never saved."""

    @property
    def fault(self) -> str:
        return (
            f"the formula {self[:40]} has no saved value. Open the file in Excel or LibreOffice "
            "and save it, so that its formulas are worked out."
        )


def cell_of(value: Any) -> str:
    """None and NaN are empty."""
    if type(value) is str:
        return value
    if isinstance(value, list | tuple | dict):
        text = _as_json(value) if isinstance(value, dict) else ",".join(map(cell_of, value))
        cell = Nested(text)
        cell.value = value
        return cell
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return _as_json(value) if isinstance(value, bool) else str(value)


def exact(cell: str) -> str:
    """A sheet's number without its rounding and its unit, for a label or a number column."""
    return cell.exact if isinstance(cell, Amount) else cell


def parse_printed(cell: str) -> Any:
    """What JSON or Python wrote into a cell, perhaps with NumPy's arrays. Raises a ValueError."""
    try:
        try:
            return json.loads(cell)
        except ValueError:
            return ast.literal_eval(_ARRAY.sub(r"\1", cell))
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        raise ValueError(f"{cell!r:.40} is not a whole list or object. Correct it.") from None


def key_of(name: str) -> str:
    """The form in which names are compared: in lower case, with single spaces."""
    return " ".join(name.lower().split())


def is_filled(cells: list[Any]) -> bool:
    return any(cell and not cell.isspace() for cell in cells)


def repeats_header(cells: list[Any], header: list[str]) -> bool:
    """Joined files repeat their header. But a text may equal the name of a table's only column."""
    return cells == header and sum(map(bool, header)) > 1
