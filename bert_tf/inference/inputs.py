"""Checks what a program passes as texts or as labelled rows."""

import contextlib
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
