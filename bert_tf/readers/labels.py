"""Label names, and their numbers."""

import ast
import collections
import dataclasses
import itertools
import math
import re
import statistics
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers.example import Example, LabelSet

MAX_LABELS = 50_000
FASTTEXT_PREFIX = "__label__"
EMPTY = "empty"  # In --skip_labels.
_PATH_SEPARATORS = ">:/|,._-"
_BITS = {"1": True, "1.0": True, "1.": True, "true": True}
_BITS |= dict.fromkeys(("0", "0.0", "0.", "false"), False)
_QUOTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")
_LIST = re.compile(r"\[[^][]*]|\{[^{}]*}|\([^()]*,[^()]*\)")
# What pandas and spreadsheets write for no value, and what data sets call their unlabelled part.
_NEVER_CLASSES = re.compile(
    r"nan|<na>|#n/a|#[a-z/0]+[!?]|unsup(ervised)?|(un|not?[_-]?)(label(l?ed)?|annotated)"
    r"([_-]?(data|texts?))?|[未无無](标注|標註|标签|標籤)"
)
_NO_WORDS = re.compile(r"(label|class|c)?[\d ]*|\w")
_PLACEHOLDERS = ("-", "-1", "-100", "?", "n/a", "null")  # If they are rare.


def folded(label: str) -> str:
    """Without what differs between spellings: case, spaces, Unicode form and a final period."""
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".。")


def _class_of(label: str) -> str:
    """What the spellings of one class share. A model's labels may have fastText's prefix."""
    return re.sub(r"^([-+]?\d+)\.0+$", r"\1", folded(label).removeprefix(FASTTEXT_PREFIX))


def quoted_items(cell: str) -> list[str] | None:
    """The strings of a list that Python, NumPy or JSON wrote into a cell, if it is one."""
    if cell == "set()":
        return []
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}") or _QUOTED.sub("", cell[1:-1]).strip(", \n"):
        return None
    try:
        return [ast.literal_eval(match[0]) for match in _QUOTED.finditer(cell)]
    except (SyntaxError, ValueError):
        return None


def _label_of(example: Example) -> str:
    parts = parts_of(example, None)
    if len(parts) > 1:
        raise UserError(
            f"{example.where}: the row has {len(parts)} labels. Give --label_type=multi or "
            "--label_type=hierarchical."
        )
    if not parts:
        raise UserError(
            f"{example.where}: the label is empty. Add one, or leave such rows out with "
            f"--skip_labels={EMPTY}."
        )
    return parts[0]


def parts_of(example: Example, separator: str | None) -> list[str]:
    """The several labels of a row, or the levels of its one."""
    label = "" if example.label is None else example.label
    if isinstance(label, str):
        label = _split(label, separator)
    elif not isinstance(label, Iterable):
        label = [label]
    names = [str(part).strip() for part in label]
    return names if all(names) else list(filter(None, names))


def _split(label: str, separator: str | None) -> list[str]:
    """Without quotes, brackets make a list only where several labels are expected."""
    if label.startswith(("[", "(", "{", "set()")):
        items = quoted_items(label)
        if items is not None and (items or separator):
            return items
        if separator and _LIST.fullmatch(label):
            words = label[1:-1].split()
            if all(map(_is_number, words)):
                return words
            return re.split(f",|{re.escape(separator)}", label[1:-1])
    if separator and label.count(FASTTEXT_PREFIX) > 1 and separator not in label:
        return label.split()
    return label.split(separator) if separator else [label]


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def skipping(
    examples: Iterator[Example], skipped: Sequence[str] | None, keeps_rows: bool = False
) -> Iterator[Example]:
    """Without the rows that have only `skipped` labels. With `keeps_rows`, those lose the label."""
    if not skipped:
        yield from examples
        return
    unwanted = {_class_of(str(label)) for label in skipped}
    if unwanted & {"", "nan"}:  # A NaN cell is read as empty.
        unwanted.add(EMPTY)
    file = ""
    count = total = 0
    for example in examples:
        file = example.file
        total += 1
        parts = parts_of(example, None)
        rest = [part for part in parts if _class_of(part) not in unwanted]
        if not rest and (parts or EMPTY in unwanted):
            count += 1
            if keeps_rows:
                yield dataclasses.replace(example, label=None)
        elif len(rest) < len(parts):
            label = LabelSet(rest) if isinstance(example.label, LabelSet) else tuple(rest)
            yield dataclasses.replace(example, label=label)
        else:
            yield example
    if not keeps_rows:
        if count == total > 0:
            raise UserError(f"--skip_labels leaves out every row of {file}. Skip fewer labels.")
        logging.info("%s: --skip_labels leaves out %d of %d rows.", file, count, total)


def vector_width(examples: Sequence[Example], separator: str | None) -> int:
    """The length of the labels if they are vectors such as [1, 0, 1]; otherwise 0."""
    rows: dict[tuple[bool, ...], Example] = {}
    for example in examples:
        bits = _bits_of(example, separator)
        if bits is None:
            return 0
        if bits:
            rows.setdefault(bits, example)
    widths = collections.Counter(map(len, rows))
    # 0 and 1 could be the names of two labels. But no row would then repeat one, and it is unlikely
    # that every row has both.
    repeats = any(len(set(bits)) < len(bits) for bits in rows)
    if not (repeats or (list(widths) == [2] and (True, False) in rows)):
        return 0
    width = widths.most_common(1)[0][0]
    for bits, example in rows.items():
        if len(bits) != width:
            raise UserError(
                f"{example.where}: expected {width} zeros and ones, as in the other rows."
            )
    return width


def _bits_of(example: Example, separator: str | None) -> tuple[bool, ...] | None:
    if isinstance(example.label, LabelSet) or (isinstance(example.label, str) and not separator):
        return None
    words = " ".join(parts_of(example, separator)).lower().split()
    return tuple(map(_BITS.__getitem__, words)) if _BITS.keys() >= set(words) else None


def by_position(
    examples: Sequence[Example], names: Sequence[str], separator: str | None
) -> Sequence[Example]:
    """Turns vectors such as [1, 0, 1] into the `names` that they mark. Other labels stay."""
    width = vector_width(examples, separator)
    if not width:
        return examples
    if width != len(names):
        raise UserError(
            f"{examples[0].where}: the label marks {width} classes by position, and there are "
            f"{len(names)} names. Give --labels a name for each position."
        )
    marked = (itertools.compress(names, _bits_of(e, separator) or ()) for e in examples)
    return [
        dataclasses.replace(e, label=LabelSet(m)) for e, m in zip(examples, marked, strict=True)
    ]


def have_several(examples: Sequence[Example]) -> bool:
    """Whether the file's layout itself says that a row may have several labels."""
    if vector_width(examples, None):
        return any(sum(_bits_of(example, None) or ()) > 1 for example in examples)
    return any(isinstance(e.label, LabelSet) and len(e.label) > 1 for e in examples)


def counted(counts: Mapping[str, int]) -> str:
    """For the log: the commonest names, each with its count."""
    order = sorted(counts, key=lambda name: -counts[name])
    listed = ", ".join(f"{name:.40} {counts[name]:,}" for name in order[:30])
    if len(order) > 30:
        listed += f", and {len(order) - 30:,} more, down to {counts[order[-1]]:,}"
    return listed or "none"


def each_label(examples: Iterable[Example], separator: str) -> list[Example]:
    """A copy of each row for each of its labels."""
    return [
        dataclasses.replace(example, label=part)
        for example in examples
        for part in parts_of(example, separator)
    ]


def as_paths(examples: Iterable[Example], separator: str) -> list[Example]:
    """The rows, with the levels of each label joined in one way."""
    return [dataclasses.replace(e, label=separator.join(parts_of(e, separator))) for e in examples]


def path_separator(examples: Sequence[Example]) -> str:
    """What divides the levels of most labels."""
    if not isinstance(examples[0].label, str):
        return _PATH_SEPARATORS[0]
    labels = {str(example.label) for example in examples}
    for separator in _PATH_SEPARATORS:
        if 2 * sum(separator in label for label in labels) >= len(labels):
            return separator
    raise UserError(
        f"{examples[0].where}: labels such as {examples[0].label!r:.40} show no levels. Give "
        "--label_separator, or name a column for each level: --label_column=coarse,fine."
    )


def find_labels(
    examples: Sequence[Example],
    are_classes: bool = True,
    may_be_several: bool = True,
    none_label: str | None = None,
) -> tuple[str, ...]:
    """The labels, in sorted order. Spellings that differ only in form are one label.

    Classes must not look like a missing label, or like several. Tags may: ? and - are tags too.
    """
    counts = collections.Counter(map(_label_of, examples))

    def where(label: str) -> str:
        return next(example.where for example in examples if _label_of(example) == label)

    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        chosen = usual.setdefault(_class_of(label), label)
        if chosen != label:
            logging.warning(
                f"{where(label)}: reading label {label!r} as {chosen!r}. To keep them apart, list "
                "both in --labels."
            )
    file = examples[0].file
    if len(usual) > min(MAX_LABELS, max(20, len(examples) // 2)):
        raise UserError(
            f"{file} has {len(usual):,} different labels in {len(examples):,} rows, such as "
            f"{examples[0].label!r:.40}. Check --label_column. For scores, give "
            "--label_type=regression; if these really are the classes, list them in --labels."
        )
    if len(usual) < 2:
        raise UserError(f"{file} has only the label {examples[0].label!r}. Add other classes.")
    if are_classes:
        for label in _placeholders(usual, counts):
            if none_label and _class_of(label) == _class_of(none_label):
                continue
            raise UserError(
                f"{where(label)}: {label!r}, on {counts[label]:,} of {counts.total():,} rows, may "
                f"mean that a row has no label. If so, give --skip_labels='{label}'; if it is a "
                "class, list all the classes in --labels."
            )
    if are_classes and may_be_several:
        _check_joined(usual, file)
    is_numbered = all(folded(label).isdecimal() for label in usual.values())
    return tuple(sorted(usual.values(), key=lambda n: int(folded(n)) if is_numbered else folded(n)))


def spelled_as(labels: Sequence[str], name: str) -> str:
    """The one of the labels that is this name in another form; or else the name."""
    same = (label for label in labels if _class_of(label) == _class_of(name))
    return name if name in labels else next(same, name)


def as_words(label: str) -> str:
    """lost_card, LostCard and cards/lost as a text. Empty for a label such as 3 or LABEL_3."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label.removeprefix(FASTTEXT_PREFIX))
    words = " ".join(re.split(r"[\s_>/:|.-]+", words)).strip().lower()
    return "" if words.isascii() and _NO_WORDS.fullmatch(words) else words


def as_rows(labels: Iterable[str]) -> list[Example]:
    """A row for each label that is made of words, with those as its text."""
    rows = (Example(as_words(label), label=label, file="--labels") for label in labels)
    return [row for row in rows if row.text]


def means_unlabelled(label: str) -> bool:
    return bool(_NEVER_CLASSES.fullmatch(folded(label)))


def _placeholders(usual: Mapping[str, str], counts: collections.Counter[str]) -> Iterator[str]:
    """The labels that may stand for none. On a scale such as -1, 0, 1 or -, +, they are classes."""
    is_scale = "+" in usual or "-2" in usual or usual.keys() <= {"-1", "0", "1", "+1"}
    for key, label in usual.items():
        others = (counts.total() - counts[label]) / (len(usual) - 1)
        is_rare = len(usual) > 2 and counts[label] <= others / 2
        is_on_scale = is_scale and key in ("-", "-1")
        if means_unlabelled(key) or (key in _PLACEHOLDERS and is_rare and not is_on_scale):
            yield label


def _check_joined(usual: Mapping[str, str], file: str) -> None:
    """Refuses a class that lists other classes. One whose parts merely recur gets a warning."""
    for separator in ",|;#，、 ":
        split = {label: label.split(separator) for label in usual.values()}
        counts = collections.Counter(
            k for parts in split.values() for k in {*map(_class_of, parts)}
        )
        shared = usual.keys() if separator == " " else {k for k, n in counts.items() if n > 1}
        flag = "" if separator == "," else f" and --label_separator='{separator}'"
        joined = {label: parts for label, parts in split.items() if len(parts) > 1}
        for label, parts in joined.items():
            is_vector = _BITS.keys() >= {part.strip("[] ") for part in parts}
            if is_vector or (separator != " " and usual.keys() >= set(map(_class_of, parts))):
                raise UserError(
                    f"{file}: {label!r:.60} may be several labels. If so, give "
                    f"--label_type=multi{flag}; if it is one, give --label_type=single."
                )
        for label, parts in joined.items():
            if all(part and _class_of(part) in shared for part in parts):
                logging.warning(
                    f"{file}: {label!r} is read as one class. If it is several, give "
                    f"--label_type=multi{flag}."
                )
                return


def label_ids(examples: Iterable[Example], labels: Sequence[str], remedy: str = "") -> list[int]:
    exact = {label: number for number, label in enumerate(labels)}
    loose = {key(label): n for key in (_class_of, folded) for label, n in exact.items()}

    def number_of(example: Example) -> int:
        if isinstance(example.label, str) and example.label in exact:
            return exact[example.label]
        label = _label_of(example)
        number = exact.get(label, loose.get(folded(label), loose.get(_class_of(label))))
        if number is None:
            known = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
            raise UserError(
                f"{example.where}: label {label!r:.60} is not one of {known}. Correct the row or "
                f"add the label to --labels, or leave it out with --skip_labels.{remedy}"
            )
        return number

    return list(map(number_of, examples))


def label_values(examples: Iterable[Example]) -> list[float]:
    def value_of(example: Example) -> float:
        label = _label_of(example)
        if _is_number(label):
            return float(label)
        raise UserError(
            f"{example.where}: {example.label!r:.60} is not a number. Regression needs labels "
            "such as 3.5, with a decimal point."
        )

    return list(map(value_of, examples))


def mean_and_deviation(examples: Iterable[Example]) -> tuple[float, float]:
    """Of labels that are numbers. If they are all equal, the deviation is given as 1."""
    values = label_values(examples)
    return statistics.fmean(values), statistics.pstdev(values) or 1.0
