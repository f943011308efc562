"""Reads the splits that a command names, each once."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference.predictor import size_in_bytes
from bert_tf.readers.columns import ColumnError
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import open_source
from bert_tf.readers.splits import require_split
from bert_tf.readers.spool import spooled
from bert_tf.readers.texts import read_examples, with_stored_columns
from bert_tf.tasks import baseline, recorded
from bert_tf.tasks.settings import Given
from bert_tf.tasks.table import TRAINABLE, reading_of
from bert_tf.tasks.task import Examples
from bert_tf.training.options import FineTuneOptions

_MOST_UNLABELLED = 20_000
_UNLABELLED_BYTES = 400_000  # About 100,000 tokens.
_BYTES_READ = 500  # Of a long text.
_SAME_COLUMNS = (
    "The flags for columns are the training file's too, so name this file's column text."
)


def read_texts(
    options: FineTuneOptions, given: Given, in_memory: Mapping[str, Examples], remedy: str
) -> dict[str, Examples]:
    """Before any model is known, since the texts are to choose it. `remedy` is for TFRecords."""
    reading = reading_of(TRAINABLE[options.task_name])
    examples = dict(in_memory)
    for split in options.splits:
        source = require_split(split, options.files)
        if recorded.is_records(source):
            raise UserError(
                f"{source} holds records, and texts are needed to choose the settings. Give the "
                f"file that they were made from, or {remedy}."
            )
        examples |= reading.read(split, options.files, options.training.table, given)
    return _with_unlabelled(options, examples)


def read(
    options: FineTuneOptions,
    given: Given,
    in_memory: Mapping[str, Examples],
    weights: SavedWeights,
    resumes: bool,
) -> tuple[dict[str, Examples], Given]:
    """All the examples; and the task's flags, with the settings that records bring with them."""
    reading = reading_of(TRAINABLE[options.task_name])
    stored: dict[str, Any] = reading.stored(weights) if resumes or not options.trains else {}
    layout = {"label_type": stored.get("label_type"), **given}  # It says which columns are labels.
    columns = None if options.trains else weights.metadata.columns
    examples = dict(in_memory)
    for split in options.splits:
        if split in in_memory:
            continue
        path = require_split(split, options.files)
        if recorded.is_records(path):
            records = recorded.read(str(path), weights.require_tokenizer().vocabulary)
            examples[split], settings = reading.from_records(split, records, {**stored, **given})
            given = {**settings, **given}
            continue
        files = options.files
        if columns and not files.task_name:  # Two sets of columns may be tried on one source.
            named: dict[str, Any] = {f"{split}_file": open_source(path)}
            files = dataclasses.replace(files, **named)
        reader = functools.partial(reading.read, split, files, given=layout)
        examples |= with_stored_columns(reader, options.training.table, columns)
    return _with_unlabelled(options, examples), given


def _with_unlabelled(
    options: FineTuneOptions, examples: dict[str, Examples]
) -> dict[str, Examples]:
    distillation = options.recipes.distillation
    if not (options.trains and distillation.unlabelled_file) or "unlabelled" in examples:
        return examples
    read = functools.partial(read_examples, distillation.unlabelled_file, labelled=False)
    try:
        rows = spooled(with_stored_columns(read, TableOptions(), vars(options.training.table)))
    except ColumnError as error:
        raise UserError(f"{error} {_SAME_COLUMNS}") from None
    some = baseline.sample(rows, 100)
    if 2 * sum(row.text.strip().isdecimal() for row in some) > len(some):
        raise UserError(f"{rows[0].file}: its texts would be numbers, such as ids. {_SAME_COLUMNS}")
    return examples | {"unlabelled": rows if distillation.teacher else _sample(rows)}


def _sample(rows: Examples) -> Examples:
    """Different texts from all over the file: as many as a large encoder reads in a minute."""
    some = baseline.sample(rows, _MOST_UNLABELLED)
    different = list(
        {(row.text, row.pair): row for row in reversed(some) if row.text.strip()}.values()
    )
    if not different:
        raise UserError(f"{rows[0].file} has only empty texts. Check --text_column.")
    size = sum(min(size_in_bytes(row) + 12, _BYTES_READ) for row in different)
    sample = baseline.sample(different[::-1], int(len(different) * _UNLABELLED_BYTES / size))
    if len(sample) < len(rows):
        logging.info("%s", f"{rows[0].file}: {len(sample):,} of its {len(rows):,} rows are used.")
    return sample
