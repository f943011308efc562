"""Checks what a program passes as texts or as labelled rows."""

import contextlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.readers.sources import Source, as_source


def as_texts(values: Any, name: str = "texts") -> list[str]:
    """From a list, a Series, an array or any other iterable of strings."""
    if isinstance(values, str | bytes):
        raise UserError(f"{name} must be a list of texts. Put a single one in brackets.")
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        raise UserError(
            f"{name} is a whole {type(values).__name__}. Pass its column of texts, such as "
            "table['text']."
        )
    if not isinstance(values, Iterable) or getattr(values, "ndim", 1) != 1:
        raise UserError(
            f"{name} must be a flat list, Series or array of texts, not {values!r:.60}."
        )
    return [as_text(value, f"{name}[{n}]") for n, value in enumerate(values)]


def as_text(value: Any, name: str) -> str:
    if isinstance(value, str):
        return str(value)
    remedy = "Pass a str; fill a missing one with '', or drop its row"
    if isinstance(value, tuple | list):
        remedy = "Pass a str. The second texts of pairs go in a list of their own"
    raise UserError(f"{name} is {value!r:.60}, not a text. {remedy}.")


def as_numbers(values: Any, rows: int, columns: Sequence[str]) -> list[tuple[float, ...]]:
    """From a list of rows or an array; or from a DataFrame, by the names of its columns."""
    if not columns:
        raise UserError("This model reads no numbers. Drop them.")
    with contextlib.suppress(TypeError, ValueError, KeyError):
        array = np.array(values[list(columns)] if hasattr(values, "columns") else values, float)
        if array.shape == (rows, len(columns)) and np.isfinite(array).all():
            return list(map(tuple, array.tolist()))
    raise UserError(f"Pass numbers= with a row for each text, of finite {', '.join(columns)}.")


def as_rows(data: Any, name: str) -> Source | list[Example]:
    """Examples stay as they are. A path or a table is a source, for the task's own reader."""
    if isinstance(data, Iterator):
        data = list(data)
    is_flat = isinstance(data, Sequence) or getattr(data, "ndim", None) == 1
    if not (is_flat and len(data) and all(isinstance(row, Example) for row in data)):
        return as_source(data, name)
    for number, row in enumerate(data):
        as_text(row.text, f"{name}[{number}].text")
        if row.pair is not None:
            as_text(row.pair, f"{name}[{number}].pair")
    return list(data)


@contextlib.contextmanager
def as_examples(data: Any, name: str) -> Iterator[Sequence[Example] | str]:
    """Examples stay as they are. Other rows become a file, for the task's own reader to read."""
    if isinstance(data, str | os.PathLike):
        yield os.fspath(data)
        return
    rows = _rows(data, name)
    if all(isinstance(row, Example) for row in rows):
        for number, row in enumerate(rows):
            as_text(row.text, f"{name}[{number}].text")
            as_text("" if row.pair is None else row.pair, f"{name}[{number}].pair")
        yield rows
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = os.path.join(scratch, f"{name}.jsonl")
        with open(path, "w", encoding="utf-8") as file:
            file.writelines(json.dumps(_plain(row)) + "\n" for row in rows)
        try:
            yield path
        except UserError as error:
            raise UserError(str(error).replace(path, name)) from None


def _rows(data: Any, name: str) -> list[Any]:
    rows = []
    if hasattr(data, "to_dict") and hasattr(data, "columns"):
        rows = data.astype(object).where(data.notna(), None).to_dict("records")
    elif isinstance(data, Mapping):
        with contextlib.suppress(TypeError, ValueError):
            rows = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    elif isinstance(data, Iterable):
        rows = list(data)
    if not any(rows and all(isinstance(r, kind) for r in rows) for kind in (Example, Mapping)):
        raise UserError(
            f"{name} must be a DataFrame, a dict of equally long columns, or a list of dicts or "
            "of Examples; and not empty."
        )
    return rows


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | set):
        return list(map(_plain, sorted(value) if isinstance(value, set) else value))
    if value != value:  # NaN, an empty cell.
        return None
    return value if isinstance(value, str | int | float | None) else str(value)
