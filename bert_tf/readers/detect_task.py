"""Tells which task a training file is for, and what its labels are."""

import collections
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.errors import UserError
from bert_tf.quiet import without_log
from bert_tf.readers import labels, questions, tagged, tags
from bert_tf.readers.example import Example, LabelSet
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Source
from bert_tf.readers.texts import read_examples

_SAMPLE_EXAMPLES = 1000
_SAMPLE_LINES = 20_000  # Enough for as many sentences, with a word on each line.
_MOST_GRADES = 20  # More whole numbers than this may as well be amounts as classes.
_SEPARATORS = ",|;，、"
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?")
_WORD = re.compile(r"[^\s，。！？]{1,16}|[，。！？]")


def task_of(source: Source, table: TableOptions, given: Mapping[str, Any]) -> str:
    """The one of classifier, tagger and squad whose reader takes the source's beginning.

    The source stays unread. `given` are the flags that were typed.
    """
    checks = {"classifier": check_labels, "tagger": check_tags, "squad": check_questions}
    # The beginning may end inside a cell of several lines, so only the whole source is refused.
    for count in (_SAMPLE_LINES, None):
        beginning = source.beginning(table.encoding, count, may_be_json=not table.column_separator)
        faults = {}
        for name, check in checks.items():
            try:
                with without_log():  # What the wrong readers say would mislead.
                    check(beginning, table, given)
            except UserError as error:
                faults[name] = str(error)
        fitting = [name for name in checks if name not in faults]
        if len(fitting) == 1:
            return fitting[0]
        if fitting:
            choices = " or ".join(f"--task={name}" for name in fitting)
            raise UserError(f"{source} can be read in more than one way. Give {choices}.")
    if len(set(faults.values())) == 1:
        raise UserError(faults["classifier"])
    reasons = "".join(f"\n  For --task={name}: {fault}" for name, fault in faults.items())
    raise UserError(f"No task can read {source}. Correct it for the one that you mean.{reasons}")


def check_labels(source: str | Source, table: TableOptions, given: Mapping[str, Any]) -> None:
    found = read_examples(source, table, labelled=True, several=given.get("label_type") == "multi")
    rows = list(itertools.islice(found, _SAMPLE_EXAMPLES))
    cells = [" ".join(labels.parts_of(row, None)) for row in rows]
    names = {name for cell in cells for name in cell.split()}
    if "O" in names and len(names) > 1 and tags.are_entities(names):
        raise UserError(f"{source}: the labels are tags, such as {min(names)}.")


def check_tags(source: str | Source, table: TableOptions, given: Mapping[str, Any]) -> None:
    """A table of short texts and their classes also reads as words and their tags."""
    sentences = tagged.read(source, table, True, given.get("labels"))[:_SAMPLE_EXAMPLES]
    words = [(row.text[w.start : w.end], w.label) for row in sentences for w in row.spans or ()]
    names = {tag for _, tag in words}
    if len(names) > 1 and tags.are_entities(names):
        return
    have_several_tags = [len({word.label for word in row.spans or ()}) > 1 for row in sentences]
    are_words = words and statistics.mean(bool(_WORD.fullmatch(word)) for word, _ in words) > 0.9
    if not (are_words and len(sentences) >= 5 and statistics.mean(have_several_tags) > 0.5):
        raise UserError(f"{source} does not hold sentences of words that each have a tag.")


def check_questions(source: str | Source, table: TableOptions, given: Mapping[str, Any]) -> None:
    if not any(row.spans for row in questions.read(source, table.encoding)):
        raise UserError(f"{source} has no answers to its questions.")


def label_flags(examples: Sequence[Example], given: Mapping[str, Any]) -> dict[str, str]:
    """--label_type and --label_separator, unless the labels are single classes."""
    counts = collections.Counter(tuple(labels.parts_of(row, None)) for row in examples)
    if labels.have_several(examples):
        return {"label_type": "multi"}
    if labels.vector_width(examples, None):
        return {}
    if max(map(len, counts)) > 1:
        are_levels = (
            "," in given.get("label_column", "") and type(examples[0].label) is not LabelSet
        )
        return {"label_type": "hierarchical" if are_levels else "multi"}

    names = sorted(name for parts in counts for name in parts)
    file = examples[0].file
    if set(names) <= set(given.get("labels", ())):
        return {}
    is_sure = "label_type" in given
    if all(map(_NUMBER.fullmatch, names)):
        are_classes = is_sure or _are_classes(names, counts.total(), file)
        return {} if are_classes else {"label_type": "regression"}
    if not is_sure and all(map(_DECIMAL_COMMA.fullmatch, names)):
        raise UserError(
            f"{file}: {max(names, key=lambda name: name.count(','))!r} may be two labels or one "
            "number. Give --label_type=multi, or write numbers with a decimal point."
        )
    separators = [given["label_separator"]] if "label_separator" in given else _SEPARATORS
    for separator in separators:
        if _are_joined(names, separator):
            named = {} if separator == "," else {"label_separator": separator}
            return {"label_type": "multi", **named}
    return {}


def _are_classes(numbers: Sequence[str], rows: int, file: str) -> bool:
    values = set(map(float, numbers))
    if not all(value.is_integer() for value in values):
        return len(values) <= 2
    if _MOST_GRADES < len(values) <= rows / 2:
        raise UserError(
            f"{file}: the labels are {len(values):,} whole numbers, from {min(values):.0f} to "
            f"{max(values):.0f}. Give --label_type=single if they name classes, or "
            "--label_type=regression if they are amounts."
        )
    return len(values) <= _MOST_GRADES


def _are_joined(names: Sequence[str], separator: str) -> bool:
    """Whether the labels differ in length, and most parts of the longer ones recur in others."""
    split = [{part.strip() for part in name.split(separator)} - {""} for name in names]
    uses = collections.Counter(part for parts in split for part in parts)
    recur = [uses[part] > 1 for parts in split if len(parts) > 1 for part in parts]
    return len(set(map(len, split))) > 1 and bool(recur) and statistics.mean(recur) > 0.5
