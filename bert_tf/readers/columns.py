"""Finds the columns of a table's texts and labels."""

import re
from typing import Any, NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.cells import Nested, Row, cell_of, exact, is_filled, key_of, printed
from bert_tf.readers.example import LabelSet
from bert_tf.readers.options import TableOptions
from bert_tf.text.characters import is_ideograph

_PAIRS = (
    ("text_a", "text_b"),
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("#1 string", "#2 string"),
    ("question", "sentence"),
    ("question", "context"),
    ("text", "text_pair"),
)
_TEXTS = (
    "text",
    "sentence",
    "text_a",
    "sentence1",
    "review",
    "content",
    "文本",
    "内容",
    "comment_text",
)
TEXT_NAMES = {*_TEXTS, *dict(_PAIRS)}
_LABELS = (
    "label",
    "labels",
    "gold_label",
    "class",
    "category",
    "target",
    "sentiment",
    "score",
    "quality",
    "is_duplicate",
    "标签",
    "类别",
    "cats",
)
KNOWN_NAMES = {*TEXT_NAMES, *dict(_PAIRS).values(), *_LABELS, "id", "idx", "index"}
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

    return [
        number
        for number, name in enumerate(names)
        if key_of(name) not in ("", MADE_BY, *TEXT_NAMES) and marks(number) >= 0.7 * len(filled)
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
    marked = marked_columns(rows, names)
    keys = [key_of(name) for name in names]

    def find(flag: str, given: str | None, usual: tuple[str, ...]) -> int:
        for name in [key_of(given)] if given else usual:
            if keys.count(name) > 1:
                raise UserError(f"{path} has two columns named {name}. Give --{flag} a number.")
            if name in keys:
                return keys.index(name)
        if given and given.isdecimal() and int(given) < len(keys):
            return int(given)
        what = "column" if flag.endswith("_columns") else flag.replace("_", " ")
        have = ", ".join(repr(name[:30]) for name in names[:20]) if any(names) else len(names)
        raise ColumnError(
            f"{path}: found no {what}{f' {given!r}' if given else ''} among its "
            f"columns ({have}). Give --{flag} a name or a 0-based number; add --header=false if "
            "the first row is data, and --column_separator if the columns were not told apart."
        )

    pairs = {first: second for first, second in _PAIRS if second in keys}
    if keys == [""] and not options.text_column:
        text = 0
    else:
        text = find("text_column", options.text_column, (*pairs, *_TEXTS))
    pair = None
    if options.pair_column != "none" and (options.pair_column or keys[text] in pairs):
        pair = find("pair_column", options.pair_column or pairs[keys[text]], ())

    def find_label() -> list[int]:
        given = options.label_column
        if not given and len(marked) > 1 and not {*_LABELS} & {*keys}:
            return marked
        listed = given.split(",") if given and key_of(given) not in keys else [given or ""]
        label = [find("label_column", name.strip(), _LABELS) for name in listed]
        if text in label:
            raise ColumnError(f"{path}: --text_column and --label_column name the same column.")
        # A column such as quality may be just one of several labels.
        is_one_of_them = label[0] in marked and not keys[label[0]].startswith("label")
        if given or not is_one_of_them:
            return label
        if labelled and not several and keys[label[0]] == "quality" and len(marked) > 1:
            raise UserError(
                f"{path}: {names[label[0]]} may be the label, or one of several. Give "
                f"--label_column={names[label[0]]}, or --label_type=multi for all of "
                f"{', '.join(names[n] for n in marked):.200}."
            )
        return marked if several else label

    try:
        label = [] if labelled is False else find_label()
    except UserError:
        if labelled:
            raise
        label = []
    wanted = [] if labelled else options.keep_columns or []
    if list(wanted) == ["all"] and "all" not in keys:
        kept = [n for n in range(len(keys)) if n not in (text, pair)]
    else:
        kept = [find("keep_columns", str(name), ()) for name in wanted if name != ""]
    are_marks = len(label) > 1 and {*label} <= {*marked}
    numbers = [find("number_columns", str(name), ()) for name in options.number_columns or ()]
    if {*numbers} & {text, pair, *label}:
        raise UserError(
            f"{path}: --number_columns names the text's or the label's column. Drop it."
        )
    return Columns(text, pair, tuple(label), are_marks, tuple(dict.fromkeys(kept)), tuple(numbers))


def describe(names: list[str], rows: list[Row], columns: Columns, path: str) -> None:
    """Logs which columns are used, and a sample of each of the others."""

    def name(n: int) -> str:
        return names[n] or f"column {n}"

    def sample(n: int) -> str:
        return next((cells[n] for _, cells in rows if is_filled(cells[n : n + 1])), "")

    roles = [("text", columns.text), ("pair", columns.pair), *(("label", n) for n in columns.label)]
    roles += [("number", n) for n in columns.numbers]
    used = [f"{role} = {name(n):.40}" for role, n in roles if n is not None]
    others = [n for n in range(len(names)) if n not in (*columns.used, *columns.kept) and sample(n)]
    unused = ", ".join(f"{name(n):.40} ({sample(n)[:30]!r})" for n in others)
    logging.info("%s: %s%s", path, ", ".join(used), f". Not used: {unused}" * bool(others))
    texts = [n for n in others if is_prose(sample(n))]
    if texts and columns.pair is None:
        log = logging.info if names[texts[0]] else logging.warning
        log(
            "%s: %s (%r) is not used. If it is the second text of a pair, give --pair_column=%s.",
            *(path, name(texts[0]), sample(texts[0])[:30], names[texts[0]] or texts[0]),
        )
    marked = marked_columns(rows, names)
    beside = [names[n] for n in others if n in marked]
    if beside and len(columns.label) == 1 and columns.label[0] in marked:
        log = logging.info if "label" in key_of(names[columns.label[0]]) else logging.warning
        log(
            "%s: %s alone is the label. If %s are labels too, give --label_column=%s.",
            *(path, name(columns.label[0]), ", ".join(beside), ",".join(map(name, marked))),
        )


def is_prose(cell: str) -> bool:
    words = [word for word in cell.split() if word[0].isalpha()]
    return len(words) > 1 or sum(map(is_ideograph, cell)) > 3


def label_in(cells: list[str], names: list[str], columns: Columns) -> str | tuple[str, ...] | None:
    """Raises a ValueError for the caller to place."""
    if len(columns.label) == 1:
        cell = exact(cells[columns.label[0]])
        if isinstance(cell, Nested):
            return _nested_label(cell.value)
        return _nested_label(printed(cell)) if _OBJECT.fullmatch(cell) else cell.strip()
    if not columns.are_marks:
        return tuple(exact(cells[n]) for n in columns.label) or None
    return _marked([(names[n], exact(cells[n])) for n in columns.label])


def _marked(marks: list[tuple[str, str]]) -> LabelSet:
    for name, cell in marks:
        if key_of(cell) not in _MARKS:
            raise ValueError(f"{name} is {cell!r:.40}. Write 1 or 0.")
    return LabelSet(name.strip() for name, cell in marks if _MARKS[key_of(cell)])


def _nested_label(value: Any) -> tuple[str, ...]:
    """A list; Label Studio's {"choices": [...]}; or spaCy's {"spam": 1.0, "ham": 0.0}."""
    if isinstance(value, dict):
        if isinstance(value.get("controls"), list):
            listed = " and ".join(map(str, value["controls"]))
            raise ValueError(f"the task has labels for {listed}. Choose with --label_column.")
        if not isinstance(value.get("choices"), list):
            return _marked([(str(name), cell_of(mark)) for name, mark in value.items()])
        value = LabelSet(value["choices"])
    parts = list(map(cell_of, value))
    if any(isinstance(part, Nested) for part in parts):
        raise ValueError("the label holds lists or objects. If they are entities, use run_tagger.")
    return LabelSet(parts) if isinstance(value, LabelSet) else tuple(parts)
