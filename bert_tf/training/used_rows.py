"""A few hundred texts use few of the vocabulary's pieces, and Adam need not visit the rest."""

import numpy as np

from bert_tf.checkpoints.tensors import Tensors
from bert_tf.model.heads import TaskModel
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.runtime.devices import Devices
from bert_tf.text.windows import Features

_MOST = 0.2  # Of the table. Picking out more rows takes as long as updating all.


def used_rows(
    model: TaskModel, windows: Features, resumed: Tensors, devices: Devices
) -> dict[str, np.ndarray]:
    """By weight, the only rows that can get a gradient or have momentum; if that saves time."""
    table = model.encoder.embeddings.words
    predicts_words = any(weight is table for weight in model.head.weights)
    if predicts_words or devices.replicas > 1 or devices.has_accelerator:
        return {}
    is_used = np.zeros(table.shape[0], bool)
    is_used[0] = is_used[windows["input_ids"].values] = True  # 0 fills the rows.
    if (slot := f"{WORD_EMBEDDINGS}/adam_m") in resumed:
        is_used |= resumed[slot].any(axis=1)
    return {WORD_EMBEDDINGS: np.flatnonzero(is_used)} if is_used.mean() <= _MOST else {}
