"""What the training step needs to know of the thing that it learns: a head and its losses."""

import abc
from collections.abc import Mapping
from typing import ClassVar

from bert_tf.backends import Tensor
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head

Tensors = Mapping[str, Tensor]


class Objective(abc.ABC):
    """Something to learn, in `keras.ops`. It has no training step of its own."""

    # Whether a window's loss depends on all the others, on any replica. Such `losses` get the
    # whole batch, but only its features that start with `label_`.
    spans_batch: ClassVar[bool] = False

    @abc.abstractmethod
    def record(self) -> TaskRecord:
        """What a model folder stores of it."""

    @abc.abstractmethod
    def build_head(self, encoder: Encoder) -> Head: ...

    @abc.abstractmethod
    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        """Unreduced. Those named X and X/Y are weighted by the batch's `X_weights`."""
