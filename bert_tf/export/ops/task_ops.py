"""What a SavedModel needs of a task: its `windows` and `decode` again, as TensorFlow ops.

`tests/export/test_ops.py` holds each to its task, and so does the check of every export.
"""

import abc
from collections.abc import Mapping
from typing import Generic, TypeVar

import tensorflow as tf

from bert_tf.export.ops.windows import TokenTensors, WindowTensors
from bert_tf.tasks.task import Task
from bert_tf.text.vocabulary import Vocabulary

T = TypeVar("T", bound=Task)
Tensors = Mapping[str, tf.Tensor]


class TaskOps(abc.ABC, Generic[T]):
    def __init__(self, task: T) -> None:
        self.task = task

    @abc.abstractmethod
    def windows(
        self, first: TokenTensors, second: TokenTensors, vocabulary: Vocabulary
    ) -> WindowTensors:
        """Of a batch of texts. `example` says whose each window is."""

    @abc.abstractmethod
    def decode(self, outputs: Tensors, windows: WindowTensors) -> dict[str, tf.Tensor]:
        """Turns the outputs of windows into answers, one row for each example."""

    def decode_ids(self, outputs: Tensors, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        """All that a client of Google's code may want, who sends each window as its own row."""
        return {**outputs, **self.decode(outputs, {"example": tf.range(tf.shape(mask)[0])})}
