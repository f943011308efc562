"""Reads what an embedder learns from: pairs, triplets, scored pairs, or texts with classes."""

import collections
import dataclasses
import itertools
from collections.abc import Sequence

from absl import logging

from bert_tf.errors import UserError
from bert_tf.readers import column_names, judgements, labels, passage_lists, questions
from bert_tf.readers.cells import key_of
from bert_tf.readers.column_names import PASSAGE, QUERY, first_of, name_of
from bert_tf.readers.columns import ColumnError
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.sources import Source, open_source
from bert_tf.readers.splits import read_split, require_split
from bert_tf.readers.spool import spooled
from bert_tf.readers.texts import peek_at_columns, read_examples

_MOST_CLASSES = 20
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
    else:
        examples = _read(open_source(path), table, negative_columns)
    if not examples:
        raise UserError(f"{path} has no examples. Check the file.")
    _check(examples)
    return examples


def kind_of(example: Example) -> str:
    if example.pair is None:
        return "texts with classes"
    return "pairs" if example.label is None else "scored pairs"


def read_to_compare(
    path: str | Source, table: TableOptions
) -> tuple[list[Example], list[float] | None]:
    """Pairs of texts, and their scores if they have any."""
    source = open_source(path)
    names = peek_at_columns(source, table, ())
    try:
        examples = list(read_examples(source, table, labelled=True))
    except ColumnError:
        examples = list(read_examples(source, table, labelled=bool(table.label_column)))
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


def _read(
    source: Source, table: TableOptions, negative_columns: Sequence[str]
) -> Sequence[Example]:
    if not table.column_separator and questions.has_paragraphs(source, table.encoding):
        return _questions_and_passages(source, table)
    judged = itertools.chain(*column_names.JUDGED_PASSAGES)
    names = peek_at_columns(source, table, (*QUERY, *PASSAGE), judged)
    text, pair = _text_columns(names, table)
    table = dataclasses.replace(table, text_column=text, pair_column=pair, keep_columns=None)
    if pair == "none":
        if negative_columns:
            raise UserError(f"{source}: --negative_columns go with pairs. Give --pair_column.")
        try:
            found = read_examples(source, table, labelled=True)
        except UserError as error:
            hint = "If the rows are pairs, give --text_column and --pair_column."
            raise UserError(f"{error} {hint}") from None
        return spooled(found)

    others = [name for name in names if name not in (name_of(text, names), name_of(pair, names))]
    negatives = list(negative_columns)
    if not negatives:
        negatives = list(filter(column_names.NEGATIVE.fullmatch, others))
        # DPR lists dozens of random passages before its hard ones, which they must not crowd out.
        negatives.sort(key=lambda name: name in ("negative_ctxs", "negative_passages"))
    usual_labels = list(filter(column_names.RELEVANCE.fullmatch, others))
    for texts, marks in column_names.JUDGED_PASSAGES:
        if marks in usual_labels and key_of(pair) != texts:  # They judge their own list alone.
            usual_labels.remove(marks)
    if not negatives:
        usual_labels += column_names.SCORE
    label = table.label_column or first_of(usual_labels, others)
    if label in (None, "none"):
        return _unscored(source, table, negatives)
    if negatives:
        raise UserError(
            f"{source}: rows have a score or negatives, not both. To learn from the negatives, "
            "give --label_column=none."
        )
    table = dataclasses.replace(table, label_column=label)
    rows = spooled(
        passage_lists.with_scores(read_examples(source, table, True, pair_may_be_list=True))
    )
    return _scored(rows, str(name_of(label, names)), is_inference=name_of(text, names) == "premise")


def _questions_and_passages(source: Source, table: TableOptions) -> Sequence[Example]:
    asked = questions.read(source, table.encoding)
    answered = [example for example in asked if example.spans]
    return spooled(Example(e.text, e.pair, None, e.file, e.line) for e in answered or asked)


def _text_columns(names: Sequence[str], table: TableOptions) -> tuple[str | None, str]:
    """The values of --text_column and --pair_column."""
    usual_pairs = [pair for pair in column_names.PAIRS if pair[0] not in QUERY]
    text = table.text_column or first_of([*QUERY, *(first for first, _ in usual_pairs)], names)
    partners = [second for _, second in usual_pairs]
    if name_of(text, names) in QUERY:
        partners += [*PASSAGE, "sentence"]
        partners += [texts for texts, marks in column_names.JUDGED_PASSAGES if marks in names]
    else:
        partners += [name for name in column_names.POSITIVE if name != "pos"]  # Or part of speech.
    others = [name for name in names if name != name_of(text, names)]
    return text, table.pair_column or first_of(partners, others) or "none"


def _unscored(source: Source, table: TableOptions, negatives: list[str]) -> Sequence[Example]:
    """Every row is a match. Unless a flag says so, no other column may seem to deny it."""
    is_sure = bool(negatives or table.label_column)
    kept = negatives if is_sure else ["all"]
    table = dataclasses.replace(table, label_column=None, keep_columns=kept)
    rest = read_examples(source, table, labelled=False, pair_may_be_list=True)
    sample = list(itertools.islice(rest, _SAMPLE_ROWS))
    if not is_sure:
        judgements.refuse_unread(sample, "label_column")
    return spooled(passage_lists.with_negatives(itertools.chain(sample, rest), bool(negatives)))


def _scored(rows: Sequence[Example], column: str, is_inference: bool) -> Sequence[Example]:
    """Tells judgements, scores and what may be classes apart, by the column's name and cells."""
    cells = {example.label for example in rows}
    is_judged = bool(column_names.RELEVANCE.fullmatch(column))
    are_marks = {*map(judgements.grade, cells)} <= {0, 1}
    if (is_judged and are_marks) or all(map(judgements.is_word, cells)):
        return _matches(rows)
    is_scale = is_judged or bool(column_names.SCALE.fullmatch(column))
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
    """The rows that are judged to match. A query's other rows become its matches' negatives."""
    rejected = collections.defaultdict(list)
    counts = collections.Counter[str]()
    for example in rows:
        query = key_of(example.text)
        if judgements.grade(example.label):
            counts[query] += 1
        else:
            rejected[query].append(example.pair or "")
    if not counts:
        raise UserError(f"{rows[0].file}: no row is judged to match. Check --label_column.")
    matches = []
    seen = collections.Counter[str]()
    for example in rows:
        query = key_of(example.text)
        if judgements.grade(example.label):
            own = rejected[query][seen[query] :: counts[query]]
            negatives = tuple(own[: passage_lists.MOST_NEGATIVES])
            matches.append(dataclasses.replace(example, label=None, negatives=negatives))
            seen[query] += 1
    used = sum(len(match.negatives) for match in matches)
    logging.info(
        f"{rows[0].file}: {len(matches):,} rows are matches, {used:,} are their negatives, and "
        f"{len(rows) - len(matches) - used:,} other rows that do not match are left out."
    )
    return spooled(matches)


def _check(examples: Sequence[Example]) -> None:
    first = examples[0]
    kind = kind_of(first)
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
    if any(example.negatives for example in examples):
        kind += " with negatives"
    logging.info(f"{first.file}: {len(examples):,} {kind}.")
