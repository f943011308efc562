"""A few hundred texts use few of the vocabulary's tokens, and Adam need not visit the rest."""

import numpy as np

from bert_tf.checkpoints.tensors import Tensors
from bert_tf.model.heads import TaskModel
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.runtime.devices import Devices
from bert_tf.text.windows import Features

_LARGEST_SHARE = 0.2  # Picking out more of the rows takes as long as updating all.


def used_rows(
    model: TaskModel, windows: Features, resumed: Tensors, devices: Devices
) -> dict[str, np.ndarray]:
    """By weight, the only rows that can get a gradient or have momentum; if that saves time."""
    table = model.encoder.embeddings.words
    predicts_words = any(weight is table for weight in model.head.weights)
    if predicts_words or devices.replicas > 1 or devices.has_accelerator:
        return {}
    is_used = np.zeros(table.shape[0], bool)
    is_used[windows["input_ids"].values] = True
    is_used[0] = True  # Packed rows are filled up with this id.
    slot = f"{WORD_EMBEDDINGS}/adam_m"
    if slot in resumed:
        is_used |= resumed[slot].any(axis=1)
    return {WORD_EMBEDDINGS: np.flatnonzero(is_used)} if is_used.mean() <= _LARGEST_SHARE else {}
