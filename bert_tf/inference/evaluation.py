"""Scores a model's outputs against labelled examples."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bert_tf.data.example import Example
from bert_tf.inference.predictor import to_arrays
from bert_tf.tasks.task import Arrays, Task, Tensors
from bert_tf.text.windows import Features, pad


class Evaluation(NamedTuple):
    scores: dict[str, float]  # The lines of `eval_results.txt`, but for the step.
    answers: Arrays


def evaluate(
    task: Task, examples: Sequence[Example], windows: Features, outputs: Tensors, batch_size: int
) -> Evaluation:
    answers, batch = to_arrays(task.decode(outputs, windows)), pad(windows)
    weights = batch["label_weights"].numpy().reshape(len(batch["example"]), -1)
    losses = task.losses(outputs, batch)["label"].numpy().reshape(weights.shape) * weights
    starts = np.arange(0, len(weights), batch_size)
    losses, weights = (
        np.add.reduceat(v.sum(axis=1, dtype=float), starts) for v in (losses, weights)
    )
    scores = {f"eval_{name}": float(v) for name, v in task.score(examples, answers).items()}
    scores["eval_loss"] = float(losses.sum() / max(weights.sum(), 1))
    scores["loss"] = float(np.mean(losses / np.maximum(weights, 1)))  # As the original has it.
    return Evaluation(scores, answers)
