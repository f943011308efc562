"""The record files of a command: found, and checked against the model and each other."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.pretraining.options import RecordOptions
from bert_tf.pretraining.stream_position import sizes_of
from bert_tf.pretraining.survey import Survey, survey
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.tasks.reading import check_length

_RECHECKED_FILES = 16


class RecordFiles(NamedTuple):
    """With only one of the two flags, its files stand for both."""

    training: Survey
    scored: Survey
    fingerprint: str  # Of the training files.
    records: int  # About how many they hold.
    is_trained_on: bool  # Whether the scored records are training records.


def open_records(options: RecordOptions, weights: SavedWeights, known: str | None) -> RecordFiles:
    """`known` is the fingerprint of files that the run has checked. In a bucket that takes long."""
    paths = storage.matching(options.input_file or "")
    held_out = storage.matching(options.eval_file or "")
    is_trained_on = _is_trained_on(held_out, paths)
    sizes = sizes_of(paths)
    fingerprint = digest([sizes])
    unchecked = paths[:_RECHECKED_FILES] if fingerprint == known else paths
    training = _survey(unchecked or held_out, options, weights, every_record=not paths)
    training = training._replace(paths=paths or held_out)
    scored = _survey(held_out, options, weights, True) if paths and held_out else training
    count = max(training.records, math.ceil(sum(sizes) / training.mean_bytes))
    return RecordFiles(training, scored, fingerprint, count, is_trained_on)


def check_labels(surveyed: Survey, task: Pretraining) -> None:
    if not can_teach(surveyed, task.sentence_objective):
        logging.warning(
            f"These records cannot teach {task.sentence_objective}. Give the --sentence_objective "
            "that they were made with; none drops the objective."
        )


def can_teach(surveyed: Survey, objective: str) -> bool:
    """A few records are too few to tell."""
    needed = {"next_sentence": {0, 1}, "sentence_order": {0}}.get(objective)
    if not needed or surveyed.records <= 50:
        return True
    return surveyed.has_pairs and needed <= surveyed.labels


def _is_trained_on(held_out: Sequence[str], paths: Sequence[str]) -> bool:
    """Whether all the scored records are training records. A glob easily takes in a few of them."""
    training = set(map(storage.real_path, paths))
    shared = [path for path in held_out if storage.real_path(path) in training]
    if shared and set(map(storage.real_path, held_out)) != training:
        raise UserError(
            f"{shared[0]} is in both --input_file and --eval_file, so it would not be held out. "
            "Take it out of one of them."
        )
    return bool(shared) or not held_out


def _survey(
    paths: Sequence[str], options: RecordOptions, weights: SavedWeights, every_record: bool
) -> Survey:
    vocabulary = weights.tokenizer.vocabulary if weights.tokenizer else None
    surveyed = survey(paths, weights.config.vocab_size, every_record, vocabulary)
    for name, value in surveyed.lengths._asdict().items():
        if getattr(options, name) not in (None, value):
            raise UserError(
                f"{paths[0]} has {surveyed.lengths}. Drop --{name}: the records give it."
            )
    check_length(surveyed.lengths.max_seq_length, weights)
    return surveyed
