"""Finds the records in JSON, however a program laid them out, and the values inside them."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from bert_tf.errors import UserError
from bert_tf.readers.annotations import flattened
from bert_tf.readers.cells import key_of, parse_printed
from bert_tf.readers.lines import Lines

MAX_DEPTH = 100
ABSENT = object()  # What `value_at` gives where there is nothing. None is JSON's null.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)

Records = Iterator[tuple[int, Any]]  # A line number, or a place in a list, and what is there.
IsRecord = Callable[[dict[str, Any]], bool]


def is_json(sample: Lines, file_format: str) -> bool:
    """Prose may start with a bracket or a quote too."""
    lines = [line.strip() for _, line in sample if line.strip()]
    start = "".join("".join(line[:200] for line in lines[:10]).split())
    are_mostly_objects = 2 * sum(line.startswith('{"') for line in lines) > len(lines)
    if start.startswith(('{"', '[{"')) or are_mostly_objects:
        return True
    is_named = file_format in ("json", "jsonl", "ndjson")
    if is_named and any(line.startswith(("[", "{")) for line in lines[:10]):
        return True
    if not start.startswith('"' if is_named else ('["', '[["')):
        return False
    return lines[0] == "[" or lines[0].endswith(('",', "],")) or is_whole_value(lines[0])


def is_whole_value(line: str) -> bool:
    try:
        _DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    return True


def parse(text: str, name: str, line: int) -> Any:
    """Parses JSON that starts at `line` of the source `name`. Numbers stay as they were written."""
    try:
        value = _DECODER.decode(text)
        if text.count("[") + text.count("{") > MAX_DEPTH:
            _check_depth(value)
        return value
    except json.JSONDecodeError as error:
        raise UserError(
            f"{name}:{line + error.lineno - 1}: {error.msg}. Correct the JSON: write one document, "
            "or one JSON object on each line."
        ) from None
    except RecursionError:
        raise UserError(
            f"{name}:{line}: the JSON is nested too deeply. Flatten it to {MAX_DEPTH} levels."
        ) from None


def on_lines(lines: Lines, name: str) -> Records:
    for number, line in lines:
        if line.strip():
            yield number, flattened(parse(line, name, number), name, number)


def in_document(document: Any, name: str, line: int, is_record: IsRecord) -> Records:
    """The records of a file that is one JSON value, numbered from 1."""
    document = flattened(document, name, line)
    is_one_record = isinstance(document, dict) and is_record(lower_keys(document))
    rows = None if is_one_record else _unpacked(document, is_record)
    if rows is None:
        return iter([(line, document)])
    return ((number, flattened(row, name, number)) for number, row in enumerate(rows, 1))


def value_at(value: Any, dotted: str) -> Any:
    """What a lower-case name such as labels.score or answers.0 leads to; or else ABSENT.

    In a list, a name that is no number leads to the list of what each item has under it.
    """
    if isinstance(value, str) and value.startswith(("{", "[")):  # A table's cell.
        try:
            value = parse_printed(value)
        except ValueError:
            return ABSENT
    if isinstance(value, list | tuple):
        step, _, rest = dotted.partition(".")
        if not step.isdecimal():
            found = [value_at(item, dotted) for item in value]
            if found and all(part is ABSENT for part in found):
                return ABSENT
            return [None if part is ABSENT else part for part in found]
        if int(step) >= len(value):
            return ABSENT
        return value_at(value[int(step)], rest) if rest else value[int(step)]
    if not isinstance(value, dict):
        return ABSENT
    fields = {key_of(str(key)): part for key, part in value.items()}
    if dotted in fields:
        return fields[dotted]
    for key, part in fields.items():  # A key may have dots of its own.
        if dotted.startswith(f"{key}."):
            return value_at(part, dotted[len(key) + 1 :])
    return ABSENT


def lower_keys(record: dict[str, Any]) -> dict[str, Any]:
    return {key.strip().lower(): value for key, value in record.items()}


def _check_depth(value: Any, depth: int = 1) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, depth + 1)


def _unpacked(document: Any, is_record: IsRecord) -> list[Any] | None:
    """The rows of a list, of any `orient` of pandas, or of an object that wraps one list."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else None
    names = list(document)
    values = list(document.values())
    columns: Any = document.get("columns")
    data: Any = document.get("data")
    if _all_are([columns, data], list) and _all_are(columns, str) and _all_are(data, list):
        return [dict(zip(columns, row, strict=False)) for row in data]  # orient="split"

    is_numbered = all(map(str.isdecimal, names))
    if _all_are(values, dict):
        has_names = not all(key.isdecimal() for value in values for key in value)
        if (is_numbered and has_names) or any(is_record(lower_keys(value)) for value in values):
            return values  # orient="index"
        rows = dict.fromkeys(row for value in values for row in value)  # orient="columns"
        return [{name: document[name].get(row) for name in names} for row in rows]
    if is_numbered:  # A Series.
        return values

    lists = [value for value in values if isinstance(value, list)]
    if len(lists) == len(values) and len(set(map(len, lists))) == 1:  # A list for each column.
        rows_by_column = [dict(zip(names, row, strict=True)) for row in zip(*lists, strict=True)]
        if any(is_record(lower_keys(row)) for row in rows_by_column[:100]):
            return rows_by_column
        if not any(isinstance(value[0], dict | list) for value in lists if value):
            is_split_series = isinstance(data, list) and "index" in names
            return data if is_split_series else rows_by_column

    tables = [value for value in lists if any(value) and _all_are(value, dict | list | None)]
    if tables:
        return tables[0] if len(tables) == 1 else None
    return data if isinstance(data, list) else None


def _all_are(values: Any, kind: Any) -> bool:
    return all(isinstance(value, kind) for value in values)
