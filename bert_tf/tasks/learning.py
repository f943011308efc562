"""The part of a task that training uses: its head, its targets and its losses."""

import abc
from collections.abc import Callable
from typing import ClassVar, Generic, TypeVar

import numpy as np
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.tasks.objective import Objective, Tensors
from bert_tf.tasks.task import Answered, Arrays, Examples, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features, count, pad

T = TypeVar("T", bound=Task)
RunModel = Callable[[Features], Arrays]


class Learning(Objective, Generic[T]):
    """Its one loss is named `label`."""

    head_scopes: ClassVar[tuple[str, ...]] = ("output_", "head/")  # How its weights' names start.
    epochs_count_examples: ClassVar[bool] = False  # Rather than their windows.

    def __init__(self, task: T) -> None:
        self.task = task

    def record(self) -> TaskRecord:
        return self.task.record()

    @abc.abstractmethod
    def targets(self, examples: Examples, windows: Features) -> Features:
        """What each window should learn: `label_ids` and `label_weights`."""

    def training_rows(
        self,
        examples: Examples,
        windows: Features,
        seed: int,
        hard_negatives: int,
        initial_answers: Callable[[], Arrays],
    ) -> tuple[Features, int]:
        """The windows to learn from, and how many in a row make one example of a batch.

        `initial_answers` asks the model that the run started from.
        """
        return windows, 1

    def mean_losses(self, answered: Answered, batch_size: int) -> dict[str, float]:
        """`eval_loss`, over all labels; and `loss`, over the batches, as Google's code has it."""
        batch = pad(answered.windows)
        weights = batch["label_weights"].reshape(count(answered.windows), -1)
        losses = self.losses_in_numpy(answered.outputs, batch).reshape(weights.shape) * weights
        starts = np.arange(0, len(weights), batch_size)
        loss_sums = np.add.reduceat(losses.sum(axis=1, dtype=float), starts)
        weight_sums = np.add.reduceat(weights.sum(axis=1, dtype=float), starts)
        return {
            "eval_loss": float(loss_sums.sum() / max(weight_sums.sum(), 1)),
            "loss": float(np.mean(loss_sums / np.maximum(weight_sums, 1))),
        }

    def losses_in_numpy(self, outputs: Arrays, batch: Arrays) -> np.ndarray:
        losses = self.losses(_as_tensors(outputs), _as_tensors(batch))
        return np.asarray(losses["label"])

    def soft_targets(
        self, run: RunModel, tokenizer: Tokenizer, examples: Examples, windows: Features
    ) -> np.ndarray:
        """What a teacher with this task, run and tokenizer says of each of a student's windows."""
        return run(windows)["logits"]

    @abc.abstractmethod
    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        """For each window, how far the outputs are from those of the batch's `teacher`."""


def divergence(logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Kullback-Leibler over the last axis, scaled so that its gradient ignores the temperature."""
    wanted = ops.log_softmax(teacher / temperature)
    found = ops.log_softmax(logits / temperature)
    return temperature**2 * ops.sum(ops.exp(wanted) * (wanted - found), axis=-1)


def _as_tensors(arrays: Arrays) -> Tensors:
    return {name: ops.convert_to_tensor(values) for name, values in arrays.items()}
