"""Finds the rows that a model has learned.

A run of Google's BERT code, or of format version 1 or 2, stores no keys of its rows. There they are
looked for in its training records, and by the fingerprint of its data. That fingerprint is of the
rows that were left after dev was split off, so those versions' way to split is kept here.
"""

import contextlib
import itertools
import os
import random
import sys
from collections.abc import Iterator, Mapping

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.learned_rows import LearnedRows, TextsOf, keys_of
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.readers.spool import spooled
from bert_tf.tasks import recorded
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.table import has_head, reading_of, rebuild, trained_for
from bert_tf.tasks.task import Examples, Task

# What those versions recorded of a start from Tiny or a default model. Any other start may have
# been a run of the user's, with rows of its own.
_PUBLIC_STARTS = {
    None,  # Random weights.
    "ad4ffafdc1001921",  # uncased_L-2_H-128_A-2
    "bcb19e40f31d0974",  # uncased_L-12_H-768_A-12
    "fdf9f06cda858aca",  # cased_L-12_H-768_A-12
    "09b504a5af0c8ebc",  # chinese_L-12_H-768_A-12
    "51962dc1b6ced6f9",  # multi_cased_L-12_H-768_A-12
    "ac5deff1592542b6",  # xlm-roberta-base
    "a7607e4605d6148f",  # distilbert-base-cased-distilled-squad
    "298735285ffe944e",  # all-MiniLM-L6-v2
    "c5d531c91f69f058",  # paraphrase-multilingual-MiniLM-L12-v2
    "871514df371b8246",  # all-mpnet-base-v2
}


def learned_by(
    weights: SavedWeights | None,
    task: Task | type[Task],
    examples: Mapping[str, Examples],
    dev_fraction: float = 0.0,
    has_start: bool = False,
) -> LearnedRows:
    """For a model that does not record its rows, they are looked for among the `examples`.

    With `has_start`, the caller adds the rows of the model's own start and teacher.
    """
    if weights is None:
        return LearnedRows()
    record = weights.metadata.run
    if record and record.learned:
        return LearnedRows.of(weights.metadata)
    found = _traced(weights, task.what_is_learned, examples, dev_fraction)
    if record and record.data and not has_start:
        is_first = record.initial_weights in _PUBLIC_STARTS
        found |= LearnedRows(is_complete=is_first and "teacher" not in (record.options or {}))
    return found


def _traced(
    weights: SavedWeights, texts_of: TextsOf, examples: Mapping[str, Examples], dev_fraction: float
) -> LearnedRows:
    """Those of the `examples` that the model's training records, or its fingerprint, show."""
    data = weights.metadata.run.data if weights.metadata.run else None
    train = os.path.join(weights.folder or "", "train.tf_record")
    dev = os.path.join(weights.folder or "", "eval.tf_record")
    has_records = weights.folder and weights.tokenizer and storage.exists(train)
    if data:
        for rows in examples.values():
            if digest_of(rows) == data:
                return LearnedRows(keys_of(rows, texts_of))
            guesses = () if has_records else _usual_fractions(len(rows))
            for fraction in {dev_fraction, *guesses}:
                split = split_behind(data, rows, fraction)
                if split:
                    return LearnedRows(keys_of(split[0], texts_of), keys_of(split[1], texts_of))
    if not has_records:
        return LearnedRows(is_complete=not data)

    def keys_in(path: str) -> np.ndarray:
        windows = {hash(tuple(ids)) for ids in recorded.token_ids(path)}
        found = (_recorded(weights, rows, windows) for rows in examples.values())
        return keys_of(itertools.chain.from_iterable(found), texts_of)

    try:
        learned = LearnedRows(keys_in(train)) | _spelled(train, weights, texts_of)
        if data and dev_fraction and storage.exists(dev):
            learned |= LearnedRows(held=keys_in(dev))
        return learned
    except UserError:  # The model cannot read these rows as it read its own.
        return LearnedRows(is_complete=not data)


def _spelled(path: str, weights: SavedWeights, texts_of: TextsOf) -> LearnedRows:
    """The keys of the texts that the records spell, for later runs that are given other rows.

    Keys ignore case and spacing, so a record gives that of its row unless the row was cut, or lost
    accents or characters.
    """
    with contextlib.suppress(UserError):  # They are not laid out as BERT's.
        records = recorded.read(path, weights.require_tokenizer().vocabulary)
        return LearnedRows(keys_of((Example(r.text, r.pair) for r in records), texts_of))
    return LearnedRows()


def _usual_fractions(rows: int) -> tuple[float, ...]:
    """Likely values of --dev_fraction, which those runs do not record.

    The last is what their auto recipe chose for a large file.
    """
    return 0.1, 0.2, float(f"{min(0.1, 5000 / max(rows, 1)):.0e}")


def _recorded(weights: SavedWeights, rows: Examples, windows: set[int]) -> Iterator[Example]:
    """The rows of which the model, in its own way of reading, makes a window that was recorded."""
    task_type = trained_for(weights, {})
    stored = weights.metadata.task
    if not has_head(task_type, weights, {}):
        return
    if weights.metadata.run and stored:
        task = rebuild(stored)
    else:
        task = reading_of(task_type).resolve(weights, {"label_type": "regression"})  # No labels.
    made = encode(task, weights.require_tokenizer(), rows)
    is_recorded = [hash(tuple(ids.tolist())) in windows for ids in made["input_ids"]]
    numbers = made["example"][is_recorded]
    yield from itertools.compress(rows, np.isin(np.arange(len(rows)), numbers))


def split_behind(
    data: str | None, examples: Examples, fraction: float
) -> tuple[Examples, Examples] | None:
    """The earlier split whose training rows have this fingerprint, if there is one.

    A run must keep it, to resume or to be scored again. Version 1 parted equal texts.
    """
    if not (data and fraction):
        return None
    for keep_together in (True, False):
        train, dev = _by_position(examples, fraction, keep_together)
        if dev and digest_of(train) == data:
            return train, dev
    return None


def _by_position(
    examples: Examples, fraction: float, keep_together: bool
) -> tuple[Examples, Examples]:
    def key(number: int, example: Example) -> int:
        if not keep_together:
            return number
        return hash((*example.text.split(), "", *(example.pair or "").split()))

    firsts: dict[int, str] = {}  # The label of each text's first row.
    for number, example in enumerate(examples):
        if not example.is_made:
            firsts.setdefault(key(number, example), sys.intern(str(example.label)))
    order = list(firsts)
    random.Random(0).shuffle(order)
    order.sort(key=firsts.__getitem__)
    size = round(len(order) * fraction)
    held = {order[int((n + 0.5) * len(order) / size)] for n in range(size)}

    def side(is_dev: bool) -> Iterator[Example]:
        origin_is_held = False
        for number, example in enumerate(examples):
            is_held = key(number, example) in held
            if not example.is_made:
                origin_is_held = is_held
                if is_held == is_dev:
                    yield example
            elif not (is_dev or is_held or origin_is_held):
                yield example

    return spooled(side(is_dev=False)), spooled(side(is_dev=True))
