"""Label names, and their numbers."""

import collections
import math
import unicodedata
from collections.abc import Iterable, Sequence

from absl import logging

from bert_tf.data.example import Example
from bert_tf.errors import UserError

MAX_LABELS = 50_000


def _folded(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".。")


def _label_of(example: Example) -> str:
    if not example.label:
        raise UserError(f"{example.where}: the label is empty. Add one, or remove the row.")
    return example.label


def find_labels(examples: Sequence[Example]) -> tuple[str, ...]:
    """The classes, in sorted order. Spellings that differ only in form are one class."""
    counts = collections.Counter(map(_label_of, examples))
    usual: dict[str, str] = {}
    for label, _ in counts.most_common():
        if (chosen := usual.setdefault(_folded(label), label)) != label:
            where = next(example.where for example in examples if example.label == label)
            logging.warning("%s: reading label %r as %r.", where, label, chosen)
    file = examples[0].file
    if len(usual) > min(MAX_LABELS, max(20, len(examples) // 2)):
        raise UserError(
            f"{file} has {len(usual):,} different labels in {len(examples):,} rows, such as "
            f"{examples[0].label!r:.40}. Check --label_column. For scores, give "
            "--label_type=regression; if these really are the classes, list them in --labels."
        )
    if len(usual) < 2:
        raise UserError(f"{file} has only the label {examples[0].label!r}. Add other classes.")
    order = sorted(usual, key=int) if all(map(str.isdecimal, usual)) else sorted(usual)
    return tuple(usual[key] for key in order)


def label_ids(examples: Iterable[Example], labels: Sequence[str]) -> list[int]:
    exact = {label: number for number, label in enumerate(labels)}
    folded = {_folded(label): number for label, number in exact.items()}

    def number_of(example: Example) -> int:
        label = _label_of(example)
        if (number := exact.get(label, folded.get(_folded(label)))) is None:
            known = ", ".join(labels[:20]) + (", ..." if len(labels) > 20 else "")
            raise UserError(
                f"{example.where}: label {label!r:.60} is not one of {known}. Correct the row or "
                "add the label to --labels."
            )
        return number

    return list(map(number_of, examples))


def label_values(examples: Iterable[Example]) -> list[float]:
    def value_of(example: Example) -> float:
        try:
            if math.isfinite(value := float(example.label or "")):
                return value
        except ValueError:
            pass
        raise UserError(
            f"{example.where}: {example.label!r:.60} is not a number. Regression needs labels "
            "such as 3.5, with a decimal point."
        )

    return list(map(value_of, examples))
