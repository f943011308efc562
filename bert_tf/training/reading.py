"""The first steps of fine-tuning: from files to a resolved task and its encoded splits."""

import functools
from collections.abc import Collection, Mapping

from absl import logging

from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import require_split
from bert_tf.readers.texts import with_stored_columns
from bert_tf.tasks import recorded
from bert_tf.tasks.settings import Given
from bert_tf.tasks.splits import EncodedSplit, encode_split
from bert_tf.tasks.table import reading_of
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.training.run import Run

_SHOWN_PIECES = 60


def read(
    task_type: type[Task],
    splits: Collection[str],
    files: FileOptions,
    table: TableOptions,
    given: Given,
    run: Run,
    trains: bool,
) -> tuple[dict[str, Examples], Given]:
    """The examples; and the task's flags, with the settings that records bring with them."""
    metadata, examples = run.weights.metadata, dict[str, Examples]()
    stored = metadata.settings_of(task_type.name) if run.resumes or not trains else {}
    layout = {"label_type": stored.get("label_type"), **given}  # It says which columns are labels.
    for split in splits:
        if recorded.is_records(path := require_split(split, files)):
            records = recorded.read(str(path), run.weights.require_tokenizer().vocabulary)
            examples[split], own = reading_of(task_type).from_records(
                split, records, {**stored, **given}
            )
            given = {**own, **given}
        else:
            reader = functools.partial(reading_of(task_type).read, split, files, given=layout)
            examples |= with_stored_columns(reader, table, None if trains else metadata.columns)
    return examples, given


def encode(
    task: Task, tokenizer: Tokenizer, examples: Mapping[str, Examples]
) -> dict[str, EncodedSplit]:
    """The model learns nothing of a test set's labels, which need not even be its own."""
    splits = {}
    for name, rows in examples.items():
        splits[name] = encode_split(task, tokenizer, rows, name, labelled=name != "test")
    if train := splits.get("train"):
        _show_first(train, tokenizer)
    return splits


def _show_first(split: EncodedSplit, tokenizer: Tokenizer) -> None:
    example, ids = split.examples[0], split.windows["input_ids"].row(0)
    pieces = [tokenizer.vocabulary.pieces[number].strip() for number in ids[:_SHOWN_PIECES]]
    label = example.label
    if label is None:
        label = " ".join(span.label for span in (example.spans or ())[:_SHOWN_PIECES])
    text = " ".join(pieces + ["..."] * (len(ids) > len(pieces)))
    logging.info("%s, as the model sees it: %s -> %s", example.where, text, label)
