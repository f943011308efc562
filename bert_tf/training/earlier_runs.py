"""Reads what the run folders of Google's code, and of format versions 1 and 2, do not record.

They have no receipts for their files and no keys of their rows, and they split off dev otherwise.
"""

import contextlib
import itertools
import os
import random
import re
import sys
from collections.abc import Iterator, Mapping

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.checkpoints.learned_rows import LearnedRows, TextsOf, keys_of
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import UserError
from bert_tf.outputs import Folder
from bert_tf.readers.example import Example
from bert_tf.readers.spool import spooled
from bert_tf.tasks import recorded
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.table import rebuild, trained_for
from bert_tf.tasks.task import Examples

_EVENTS = re.compile(r"events\.out\.tfevents\..*\.v2")
_RECORDS = ("train.tf_record", "eval.tf_record", "predict.tf_record")
_RUN_FILES = re.compile(
    r"model\.ckpt-\d+\.(index|data-00000-of-00001)|checkpoint|bookmarks|fold-\d+-of-\d+"
    r"|(bert_tf|bert_config|history|trials|row_scores|tokenizer|tokenizer_config)\.json"
    r"|vocab\.txt|(spiece|spm|sentencepiece\.bpe|tokenizer)\.model|report(-.*-[0-9a-f]{6})?\.html|(train|eval|predict)\.tf_record"
    r"|(eval_results|test_scores|fold_results)\.txt"
)
_RESULTS = (
    *("eval_results.txt", "test_scores.txt", "test_results.tsv", "row_scores.json", "report.html"),
    *("predictions.tsv", "predictions.conll", "suspects.tsv"),
    *("predictions.json", "nbest_predictions.json", "null_odds.json"),
)


def adopt_files(folder: Folder) -> None:
    """Does nothing if the folder has receipts, or shows no sign of a run.

    What an earlier bert-tf wrote for itself is ours. Answers, which people correct in place, and
    all that Google's code wrote, are never deleted.
    """
    if folder.names():
        return
    names = storage.names_in(folder.path)
    if checkpoints_in(folder.path) or set(_RECORDS) & set(names):
        folder.inherit(_RESULTS)
    metadata = Metadata.read(folder.path)
    record = metadata.run if metadata else None
    is_export = record and record.columns and not record.data
    if record and not is_export:
        folder.adopt(filter(_RUN_FILES.fullmatch, names))
        for parent in ("", "eval"):
            events = filter(_EVENTS.fullmatch, storage.names_in(folder.path_of(parent)))
            folder.adopt(os.path.join(parent, name) for name in events)
    elif "trials.json" in names:  # A search that has yet to train its best trial.
        with contextlib.suppress(UserError):
            stored = storage.read_json(folder.path_of("trials.json"))
            folder.adopt(["trials.json"] if {"format_version", "search"} <= set(stored) else [])


def learned_rows(
    weights: SavedWeights, texts_of: TextsOf, examples: Mapping[str, Examples], dev_fraction: float
) -> LearnedRows:
    """Those of the `examples` that the model's training records, or its fingerprint, show."""
    data = weights.metadata.run.data if weights.metadata.run else None
    for rows in examples.values() if data else ():
        if digest_of(rows) == data:
            return LearnedRows(keys_of(rows, texts_of))
        if split := split_behind(data, rows, dev_fraction):
            return LearnedRows(keys_of(split[0], texts_of), keys_of(split[1], texts_of))
    train, dev = (os.path.join(weights.folder or "", name) for name in _RECORDS[:2])
    if not (weights.folder and weights.tokenizer and storage.exists(train)):
        return LearnedRows(is_complete=not data)

    def keys_in(path: str) -> np.ndarray:
        windows = {hash(tuple(ids)) for ids in recorded.token_ids(path)}
        found = (_recorded(weights, rows, windows) for rows in examples.values())
        return keys_of(itertools.chain.from_iterable(found), texts_of)

    try:
        learned = LearnedRows(keys_in(train))
        if data and dev_fraction and storage.exists(dev):
            learned |= LearnedRows(held=keys_in(dev))
        return learned
    except UserError:  # The model cannot read these rows as it read its own.
        return LearnedRows(is_complete=not data)


def _recorded(weights: SavedWeights, rows: Examples, windows: set[int]) -> Iterator[Example]:
    """The rows of which the model, in its own way of reading, makes a window that was recorded."""
    task_type, stored = trained_for(weights, {}), weights.metadata.task
    if not task_type.has_head_in(weights, {}):
        return
    if weights.metadata.run and stored:
        task = rebuild(stored)
    else:
        task = task_type.resolve(weights, {"label_type": "regression"})  # It needs no labels.
    made = encode(task, weights.require_tokenizer(), rows)
    is_recorded = [hash(tuple(ids.tolist())) in windows for ids in made["input_ids"].numpy()]
    numbers = made["example"].numpy()[is_recorded]
    yield from itertools.compress(rows, np.isin(np.arange(len(rows)), numbers))


def split_behind(
    data: str | None, examples: Examples, fraction: float
) -> tuple[Examples, Examples] | None:
    """The earlier split whose training rows have this fingerprint, if there is one.

    A run must keep it, to resume or to be scored again. Version 1 parted equal texts.
    """
    for keep_together in (True, False) if data and fraction else ():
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
