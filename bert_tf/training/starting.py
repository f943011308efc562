"""The model that a job starts from: its encoder, and as much of its head as suits the labels."""

from collections.abc import Mapping

import numpy as np
from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.heads import Head
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.table import head_mismatch, learning_of, new_weights, reading_of
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job


def kept_labels(job: Job) -> Mapping[int, int]:
    """If the head has other labels than the job: the earlier number of each one that they share."""
    return reading_of(job.task).shared_labels(job.task, job.run.weights)


def has_trained_head(job: Job) -> bool:
    return not head_mismatch(job.task, job.run.weights) or bool(kept_labels(job))


def starting_model(job: Job) -> Evaluator:
    """For a run that resumes, its newest model."""
    run, task, train = job.run, job.task, job.options.training.train
    learning = learning_of(task)
    mismatch = head_mismatch(task, run.weights)
    if mismatch and run.resumes:
        run.refuse(f"that {mismatch}")
    kept = kept_labels(job)
    fresh = learning.head_scopes if kept else () if run.resumes else new_weights(task, run.weights)
    model = build_model(
        run.weights,
        learning,
        job.devices,
        fresh,
        train.seed,
        train.recompute_activations,
        trains=not run.resumes,
    )
    if kept:
        _keep_labels(model.head, run.weights, kept)
    return Evaluator(task, Runner(model, job.devices), job.options.run.eval_batch_size)


def _keep_labels(head: Head, weights: SavedWeights, kept: Mapping[int, int]) -> None:
    new, old = np.array(list(kept.items())).T
    for name, weight in head.named_weights().items():
        values, stored = np.array(weight.numpy()), weights.tensors[name]
        if name.endswith("transitions"):
            values[np.ix_(new, new)] = stored[np.ix_(old, old)]
        elif name.endswith(("output_weights", "output_bias")):
            values[new] = stored[old]
        else:
            values = stored
        weight.assign(values)

    assert weights.metadata.task
    labels = weights.metadata.task.settings["labels"]
    logging.info("Keeping what the head of %s knows of %d labels.", weights.origin, len(kept))
    dropped = [label for number, label in enumerate(labels) if number not in old]
    if dropped:
        logging.warning(
            f"The new model will not have the labels {', '.join(dropped):.200}. To keep them, add "
            "rows that have them."
        )
