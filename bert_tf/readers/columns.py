"""Finds the columns of a table's texts and labels."""

import re
from typing import Any, NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import column_names
from bert_tf.readers.cells import Nested, Row, cell_of, exact, is_filled, key_of, parse_printed
from bert_tf.readers.example import LabelSet
from bert_tf.readers.options import TableOptions
from bert_tf.text.characters import is_ideograph

MADE_BY = "made_by"  # The column in which `augment` marks its rows.
_MARKS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "是", "x"), True)
_MARKS |= dict.fromkeys(("0", "0.0", "false", "no", "n", "否", ""), False)
_OBJECT = re.compile(r"""\{(["'])[^"']+\1: ?[^"'].*}""")  # As in {"choices": ["a", "b"]}.


class ColumnError(UserError):
    """The wanted columns are not in the table."""


class Columns(NamedTuple):
    text: int
    pair: int | None
    label: tuple[int, ...]
    are_marks: bool  # Whether each label column is named after a label, and says yes or no.
    kept: tuple[int, ...] = ()
    numbers: tuple[int, ...] = ()

    @property
    def used(self) -> list[int]:
        return [n for n in (self.text, self.pair, *self.label, *self.numbers) if n is not None]


def marked_columns(rows: list[Row], names: list[str]) -> list[int]:
    """The named columns that hold yes and no. A stray value among them is refused later."""
    filled = [cells for _, cells in rows if is_filled(cells) and len(cells) >= len(names)]

    def marks(number: int) -> int:
        return sum(key_of(exact(cells[number] or "")) in _MARKS for cells in filled)

    never_labels = {"", MADE_BY, *column_names.ANY_TEXT}
    return [
        number
        for number, name in enumerate(names)
        if key_of(name) not in never_labels and marks(number) >= 0.7 * len(filled)
    ]


def find_columns(
    names: list[str],
    rows: list[Row],
    options: TableOptions,
    labelled: bool | None,
    path: str,
    several: bool = False,
) -> Columns:
    """`labelled` is None for labels that may be absent. `several` is --label_type=multi."""
    header = _Header(names, path)
    text, pair = header.find_texts(options)
    marked = marked_columns(rows, names)
    label = []
    if labelled is not False:
        try:
            label = header.find_label(options.label_column, text, marked, several, labelled)
        except UserError:
            if labelled:
                raise
    are_marks = len(label) > 1 and set(label) <= set(marked)

    kept = []
    wanted = [] if labelled else options.keep_columns or []
    for name in map(str, wanted):
        if name == "all" and "all" not in header.keys:
            kept += [n for n in range(len(names)) if n not in (text, pair)]
        elif name:
            kept.append(header.find("keep_columns", name))
    numbers = [header.find("number_columns", str(name)) for name in options.number_columns or ()]
    if set(numbers) & {text, pair, *label}:
        raise UserError(
            f"{path}: --number_columns names the text's or the label's column. Drop it."
        )
    return Columns(text, pair, tuple(label), are_marks, tuple(dict.fromkeys(kept)), tuple(numbers))


class _Header:
    """Gives the numbers of the columns that flags name, or that have a usual name."""

    def __init__(self, names: list[str], path: str) -> None:
        self.names = names
        self.keys = [key_of(name) for name in names]
        self.path = path

    def find(self, flag: str, given: str | None, usual: tuple[str, ...] = ()) -> int:
        for name in [key_of(given)] if given else usual:
            if self.keys.count(name) > 1:
                raise UserError(
                    f"{self.path} has two columns named {name}. Give --{flag} a number."
                )
            if name in self.keys:
                return self.keys.index(name)
        if given and given.isdecimal() and int(given) < len(self.keys):
            return int(given)
        what = "column" if flag.endswith("_columns") else flag.replace("_", " ")
        if given:
            what += f" {given!r}"
        present = ", ".join(repr(name[:30]) for name in self.names[:20])
        raise ColumnError(
            f"{self.path}: found no {what} among its columns "
            f"({present if any(self.names) else len(self.names)}). Give --{flag} a name or a "
            "0-based number; add --header=false if the first row is data, and --column_separator "
            "if the columns were not told apart."
        )

    def find_texts(self, options: TableOptions) -> tuple[int, int | None]:
        partners = {first: second for first, second in column_names.PAIRS if second in self.keys}
        if self.keys == [""] and not options.text_column:
            text = 0
        else:
            text = self.find("text_column", options.text_column, (*partners, *column_names.TEXT))
        pair = options.pair_column or partners.get(self.keys[text], "none")
        return text, None if pair == "none" else self.find("pair_column", pair)

    def find_label(
        self, given: str | None, text: int, marked: list[int], several: bool, labelled: bool | None
    ) -> list[int]:
        if not given and len(marked) > 1 and set(column_names.LABEL).isdisjoint(self.keys):
            return marked
        listed = given.split(",") if given and key_of(given) not in self.keys else [given or ""]
        label = [self.find("label_column", name.strip(), column_names.LABEL) for name in listed]
        if text in label:
            raise ColumnError(
                f"{self.path}: --text_column and --label_column name the same column."
            )
        # A column such as quality may be just one of several that hold yes and no.
        key = self.keys[label[0]]
        if given or label[0] not in marked or key.startswith("label"):
            return label
        if labelled and not several and key == "quality" and len(marked) > 1:
            name = self.names[label[0]]
            raise UserError(
                f"{self.path}: {name} may be the label, or one of several. Give "
                f"--label_column={name}, or --label_type=multi for all of "
                f"{', '.join(self.names[n] for n in marked):.200}."
            )
        return marked if several else label


def describe(names: list[str], rows: list[Row], columns: Columns, path: str) -> None:
    """Logs which columns are used, and a sample of each of the others."""

    def name(n: int) -> str:
        return names[n] or f"column {n}"

    def sample(n: int) -> str:
        return next((cells[n] for _, cells in rows if is_filled(cells[n : n + 1])), "")

    roles = [("text", columns.text), ("pair", columns.pair)]
    roles += [("label", n) for n in columns.label]
    roles += [("number", n) for n in columns.numbers]
    summary = ", ".join(f"{role} = {name(n):.40}" for role, n in roles if n is not None)
    others = [n for n in range(len(names)) if n not in (*columns.used, *columns.kept) and sample(n)]
    if others:
        unused = ", ".join(f"{name(n):.40} ({sample(n)[:30]!r})" for n in others)
        summary += f". Not used: {unused}"
    logging.info(f"{path}: {summary}")

    prose = next((n for n in others if is_prose(sample(n))), None)
    if prose is not None and columns.pair is None:
        log = logging.info if names[prose] else logging.warning
        log(
            f"{path}: {name(prose)} ({sample(prose)[:30]!r}) is not used. If it is the second text "
            f"of a pair, give --pair_column={names[prose] or prose}."
        )
    marked = marked_columns(rows, names)
    beside = [names[n] for n in others if n in marked]
    if beside and len(columns.label) == 1 and columns.label[0] in marked:
        log = logging.info if "label" in key_of(names[columns.label[0]]) else logging.warning
        log(
            f"{path}: {name(columns.label[0])} alone is the label. If {', '.join(beside)} are "
            f"labels too, give --label_column={','.join(map(name, marked))}."
        )


def is_prose(cell: str) -> bool:
    words = [word for word in cell.split() if word[0].isalpha()]
    return len(words) > 1 or sum(map(is_ideograph, cell)) > 3


def label_in(cells: list[str], names: list[str], columns: Columns) -> str | tuple[str, ...] | None:
    """Raises a ValueError, to which the caller adds the file and the line."""
    if len(columns.label) == 1:
        cell = exact(cells[columns.label[0]])
        if isinstance(cell, Nested):
            return _nested_label(cell.value, names[columns.label[0]])
        if _OBJECT.fullmatch(cell):
            return _nested_label(parse_printed(cell), names[columns.label[0]])
        return cell.strip()
    if not columns.are_marks:
        return tuple(exact(cells[n]) for n in columns.label) or None
    return _marked([(names[n], exact(cells[n])) for n in columns.label])


def _marked(marks: list[tuple[str, str]]) -> LabelSet:
    for name, cell in marks:
        if key_of(cell) not in _MARKS:
            raise ValueError(f"{name} is {cell!r:.40}. Write 1 or 0.")
    return LabelSet(name.strip() for name, cell in marks if _MARKS[key_of(cell)])


def _nested_label(value: Any, column: str) -> tuple[str, ...]:
    """A list; Label Studio's {"choices": [...]}; or spaCy's {"spam": 1.0, "ham": 0.0}."""
    if isinstance(value, dict):
        if isinstance(value.get("controls"), list):
            listed = " and ".join(map(str, value["controls"]))
            raise ValueError(f"the task has labels for {listed}. Choose with --label_column.")
        if not isinstance(value.get("choices"), list):
            try:
                return _marked([(str(name), cell_of(mark)) for name, mark in value.items()])
            except ValueError as error:
                field = f"{column}.{next(iter(value))}"
                raise ValueError(
                    f"{error} Or, if one field is the label, name it: --label_column={field}."
                ) from None
        value = LabelSet(value["choices"])
    parts = list(map(cell_of, value))
    if any(isinstance(part, Nested) for part in parts):
        raise ValueError("the label holds lists or objects. If they are entities, use run_tagger.")
    return LabelSet(parts) if isinstance(value, LabelSet) else tuple(parts)
