"""Columns that say whether a row's text answers its query. A row with 0 is no match."""

import contextlib
from collections.abc import Sequence

from bert_tf.errors import UserError
from bert_tf.readers import column_names
from bert_tf.readers.cells import exact, key_of
from bert_tf.readers.example import Example

_MOST_GRADES = 5
_WORDS = dict.fromkeys(("true", "yes", "y", "relevant", "是", "相关"), 1.0)
_WORDS |= dict.fromkeys(("false", "no", "n", "irrelevant", "not relevant", "否", "不相关"), 0.0)


def is_word(cell: object) -> bool:
    return key_of(str(cell)) in _WORDS


def grade(cell: object) -> float | None:
    """A number; or 1 and 0, for yes and no. None for anything else."""
    key = key_of(exact(cell)) if isinstance(cell, str) else ""
    with contextlib.suppress(ValueError):
        return _WORDS[key] if key in _WORDS else float(key)
    return None


def refuse_unread(rows: Sequence[Example], flag: str, spared: Sequence[str] = ()) -> None:
    """Refuses a kept column that grades some of one query's rows 0, and others higher."""
    for number, (name, _) in enumerate(rows[0].kept):
        if key_of(name) in spared or column_names.NUMBERING.fullmatch(key_of(name)):
            continue
        column = [grade(row.kept[number][1]) for row in rows]
        grades = [value for value in column if value is not None and value.is_integer()]
        if len(grades) < len(rows) or len(set(grades)) > _MOST_GRADES:
            continue
        rejected = {row.text for row, value in zip(rows, grades, strict=True) if value <= 0}
        for row, value in zip(rows, grades, strict=True):
            if value > 0 and row.text in rejected:
                raise UserError(
                    f"{row.where}: the column {name} may say which rows of this query are matches. "
                    f"If it does, give --{flag}='{name}'; if all rows are, give --{flag}=none."
                )
