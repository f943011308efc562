"""Reads what an embedder learns from: pairs, triplets, scored pairs, or texts with classes."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Iterator, Sequence

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers import judgements, labels, questions
from bert_tf.readers.cells import Formula, Nested, cell_of, key_of
from bert_tf.readers.columns import ColumnError
from bert_tf.readers.example import Example
from bert_tf.readers.headers import Read, first_of, name_of, peek
from bert_tf.readers.lines import format_of
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import read_split, require_split
from bert_tf.readers.spool import spooled

QUERIES = ("query", "question", "anchor", "问题")
PASSAGES = ("positive", "pos", "passage", "document", "context", "answer", "text", "答案")
_FIRSTS = ("text_a", "sentence1", "text1", "premise", "question1", "#1 string", "text")
_SECONDS = ("text_b", "sentence2", "text2", "hypothesis", "question2", "#2 string", "text_pair")
_SCORES = ("score", "similarity", "label", "labels", "gold_label", "quality", "is_duplicate")
_NEGATIVE = re.compile(r"(hard[_ ])?neg(ative)?s?[_ ]?\d*")
_SCALE = re.compile(r".*(score|similarity|relatedness|rating).*|相似度")  # The name says so.
_MOST_CLASSES = 20
_MOST_NEGATIVES = 8  # For each match. Every row of a batch is as wide as the widest.
_SAMPLE_ROWS = 1000


class ClassNumber(str):
    """A pair's label that may be a score, or the number of a class such as contradiction."""


def read_pairs(
    split: str, files: FileOptions, table: TableOptions, negative_columns: Sequence[str] = ()
) -> Sequence[Example]:
    """A pair's label is its score, and a single text's is its class."""
    path = require_split(split, files)
    if files.task_name:
        examples = read_split(split, files, table)
    elif _is_squad(path):
        asked = questions.read(path, table.encoding)
        has_answers = any(e.spans for e in asked)
        examples = spooled(
            Example(e.text, e.pair, None, path, e.line) for e in asked if e.spans or not has_answers
        )
    else:
        examples = _rows(path, table, negative_columns)
    if not examples:
        raise UserError(f"{path} has no examples. Check the file.")
    _check(examples)
    return examples


def kind_of(example: Example) -> str:
    if example.pair is None:
        return "texts with classes"
    return "pairs" if example.label is None else "scored pairs"


def read_to_compare(path: str, table: TableOptions) -> tuple[list[Example], list[float] | None]:
    """Pairs of texts, and their scores if they have any."""
    names, read = peek(path, table, (), rereads=True)
    try:
        examples = list(read(table, True))
    except ColumnError:
        examples = list(read(table, bool(table.label_column)))
    if examples[0].pair is None:
        raise UserError(f"{path} has single texts. Name the second one's column in --pair_column.")
    if examples[0].label is None:
        return examples, None
    is_scale = first_of(("label", "labels", "gold_label", "score"), names) == "score"
    if not table.label_column and _may_be_classes(examples, is_scale, "premise" in names):
        logging.warning(
            f"{path}: the labels are a few whole numbers, which may name classes, so they are not "
            "scored. If they rise with likeness, name their column in --label_column."
        )
        return examples, None
    return examples, labels.label_values(examples)


def _is_squad(path: str) -> bool:
    with contextlib.suppress(OSError):
        if format_of(path) == "json" and storage.size(path):  # A pipe has no size.
            with storage.open_bytes(path) as file:
                return bool(re.search(rb'"paragraphs"\s*:\s*\[\s*\{', file.read(4096)))
    return False


def _rows(path: str, table: TableOptions, negative_columns: Sequence[str]) -> Sequence[Example]:
    names, read = peek(path, table, (*QUERIES, *PASSAGES))
    text = table.text_column or first_of((*QUERIES, *_FIRSTS), names)
    others = [name for name in names if name != name_of(text, names)]
    partners = (*_SECONDS, *PASSAGES, "sentence") if name_of(text, names) in QUERIES else _SECONDS
    pair = table.pair_column or first_of((*partners, "positive"), others) or "none"
    table = dataclasses.replace(table, text_column=text, pair_column=pair, keep_columns=None)
    if pair == "none":
        if negative_columns:
            raise UserError(f"{path}: --negative_columns go with pairs. Give --pair_column.")
        try:
            found = read(table, True)
        except UserError as error:
            hint = "If the rows are pairs, give --text_column and --pair_column."
            raise UserError(f"{error} {hint}") from None
        return spooled(found)
    negatives = list(negative_columns or filter(_NEGATIVE.fullmatch, others))
    others = [name for name in others if name != name_of(pair, names)]
    usual = [*filter(judgements.NAME.fullmatch, others), *(() if negatives else _SCORES)]
    label = table.label_column or first_of(usual, others)
    if label in (None, "none"):
        return _unscored(read, table, negatives)
    if negatives:
        raise UserError(
            f"{path}: rows have a score or negatives, not both. To learn from the negatives, give "
            "--label_column=none."
        )
    rows = spooled(read(dataclasses.replace(table, label_column=label), True))
    return _scored(rows, str(name_of(label, names)), is_inference=name_of(text, names) == "premise")


def _unscored(read: Read, table: TableOptions, negatives: list[str]) -> Sequence[Example]:
    """Every row is a match. Unless a flag says so, no other column may seem to deny it."""
    is_sure = bool(negatives or table.label_column)
    kept = negatives if is_sure else ["all"]
    found = read(dataclasses.replace(table, label_column=None, keep_columns=kept), False)
    if is_sure:
        return spooled(
            dataclasses.replace(e, kept=(), negatives=tuple(_negatives(e))) for e in found
        )
    rows = spooled(found)
    judgements.refuse_unread(rows[:_SAMPLE_ROWS], "label_column")
    return spooled(dataclasses.replace(example, kept=()) for example in rows)


def _scored(rows: Sequence[Example], column: str, is_inference: bool) -> Sequence[Example]:
    """Tells judgements, scores and what may be classes apart, by the column's name and cells."""
    cells = {example.label for example in rows}
    is_judged = bool(judgements.NAME.fullmatch(column))
    are_marks = {*map(judgements.grade, cells)} <= {0, 1}
    if (is_judged and are_marks) or all(map(judgements.is_word, cells)):
        return _matches(rows)
    is_scale = is_judged or bool(_SCALE.fullmatch(column))
    if _may_be_classes(rows, is_scale, is_inference):
        return spooled(dataclasses.replace(e, label=ClassNumber(e.label)) for e in rows)
    return rows


def _may_be_classes(rows: Sequence[Example], is_scale: bool, is_inference: bool) -> bool:
    """Whether the labels are a few whole numbers, and nothing shows that higher means more alike.

    1 beside 0 or -1 means yes; but data sets of inference give entailment the number 0.
    """
    values = {judgements.grade(example.label) for example in rows}
    are_whole = all(value is not None and value.is_integer() for value in values)
    are_ordered = is_scale or values <= {0, 1} or values == {-1, 1}
    return are_whole and len(values) <= _MOST_CLASSES and (is_inference or not are_ordered)


def _matches(rows: Sequence[Example]) -> Sequence[Example]:
    """The rows that are judged to match. They share out their query's other rows, as negatives."""
    rejected, counts = collections.defaultdict(list), collections.Counter[str]()
    for example in rows:
        query = key_of(example.text)
        if judgements.grade(example.label):
            counts[query] += 1
        else:
            rejected[query].append(example.pair or "")
    if not counts:
        raise UserError(f"{rows[0].file}: no row is judged to match. Check --label_column.")
    matches, seen = [], collections.Counter[str]()
    for example in rows:
        query = key_of(example.text)
        if judgements.grade(example.label):
            own = rejected[query][seen[query] :: counts[query]]
            negatives = tuple(own[:_MOST_NEGATIVES])
            matches.append(dataclasses.replace(example, label=None, negatives=negatives))
            seen[query] += 1
    used = sum(len(match.negatives) for match in matches)
    logging.info(
        f"{rows[0].file}: {len(matches):,} rows are matches, {used:,} are their negatives, and "
        f"{len(rows) - len(matches) - used:,} other rows that do not match are left out."
    )
    return spooled(matches)


def _negatives(example: Example) -> Iterator[str]:
    """A cell holds one, a list of them, or none."""
    for name, cell in example.kept:
        value = cell.value if isinstance(cell, Nested) else cell
        for text in map(cell_of, value) if isinstance(value, list | tuple) else [cell]:
            if isinstance(text, Formula):
                raise UserError(f"{example.where}: {text.fault}")
            if isinstance(text, Nested):
                raise UserError(f"{example.where}: {name!r} must hold a text, or a list of texts.")
            if text.strip():
                yield text


def _check(examples: Sequence[Example]) -> None:
    first, kind = examples[0], kind_of(examples[0])
    for example in examples:
        if not example.text.strip() or (example.pair is not None and not example.pair.strip()):
            raise UserError(f"{example.where}: a text is empty. Fill it in, or remove the row.")
        if kind == "texts with classes" and not (example.label and isinstance(example.label, str)):
            raise UserError(
                f"{example.where}: a text needs one class, not {example.label!r:.60}. Correct the "
                "row, or name one column in --label_column."
            )
    if kind == "scored pairs":
        try:
            labels.label_values(examples)
        except UserError as error:
            raise UserError(
                f"{str(error).partition(' Regression')[0]} A pair's label says how alike its texts "
                "are. If every pair belongs together, add --label_column=none."
            ) from None
    has_negatives = any(example.negatives for example in examples)
    logging.info(
        "%s", f"{first.file}: {len(examples):,} {kind}{' with negatives' * has_negatives}."
    )
