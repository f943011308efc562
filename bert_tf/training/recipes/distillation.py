"""A student learns a teacher's soft answers, beside the labels."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf.backends import Tensor
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import without_slots
from bert_tf.errors import UserError
from bert_tf.tasks.learning import Learning
from bert_tf.tasks.objective import Tensors
from bert_tf.text.ragged import Ragged
from bert_tf.text.windows import Features, count
from bert_tf.training.recipes.options import DistillationOptions
from bert_tf.training.trainer import Losses


def keep_layers(weights: SavedWeights, layers: Sequence[int]) -> SavedWeights:
    """The model with only these of its blocks, in this order."""
    config = weights.config
    if config.num_hidden_groups or len(set(config.windows)) > 1 or config.is_modern:
        raise UserError(
            f"{weights.origin} shares its layers, or gives each another window. Drop "
            "--student_layers, and name a smaller model in --init_checkpoint."
        )
    if f"bert/encoder/layer_{max(layers)}/output/dense/bias" not in weights.tensors:
        raise UserError(
            f"{weights.origin} has no layer {max(layers)}, counting from 0. Lower --student_layers."
        )
    names = without_slots(weights.tensors)
    tensors = {name: weights.tensors[name] for name in names if "/layer_" not in name}
    for new, old in enumerate(layers):
        for name in names:
            if f"/layer_{old}/" in name:
                tensors[name.replace(f"/layer_{old}/", f"/layer_{new}/")] = weights.tensors[name]
    return dataclasses.replace(weights, tensors=tensors)


def labels_of(teacher: SavedWeights | None) -> dict[str, Any]:
    """A student has its teacher's labels, unless flags say otherwise."""
    stored = teacher.metadata.task.settings if teacher and teacher.metadata.task else {}
    keys = ("labels", "label_type", "label_separator")
    return {key: stored[key] for key in keys if stored.get(key)}


def with_teacher(windows: Features, soft_targets: np.ndarray) -> Features:
    weights = np.ones(len(soft_targets), np.float32)
    return windows | {"teacher": soft_targets, "teacher_weights": weights}


def with_unlabelled(labelled: Features, unlabelled: Features) -> Features:
    """Appends windows whose labels weigh nothing."""
    tokens = unlabelled["input_ids"]
    joined: Features = {}
    for name, values in labelled.items():
        if isinstance(values, Ragged):
            blank = tokens.with_values(np.zeros(len(tokens.values), values.values.dtype))
            joined[name] = Ragged.concatenate([values, unlabelled.get(name, blank)])
        else:
            zeros = np.zeros((count(unlabelled), *values.shape[1:]), values.dtype)
            joined[name] = np.concatenate([values, unlabelled.get(name, zeros)])
    return joined


def distilled(losses: Losses, learning: Learning, options: DistillationOptions) -> Losses:
    def mixed(outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        share = options.distill_weight
        return {
            "label": (1 - share) * losses(outputs, batch)["label"],
            "teacher": share * learning.soft_losses(outputs, batch, options.distill_temperature),
        }

    return mixed
