"""What the loop, the predictor and the export need to know of a task."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features

Tensors = Mapping[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]


class Network(Protocol):
    """A head for the encoder, and the description that rebuilds it."""

    name: ClassVar[str]

    def build_head(self, encoder: Encoder) -> Head: ...

    def describe(self) -> dict[str, Any]:
        """What a model folder stores, as JSON."""


class Objective(Network, Protocol):
    """Something to learn. It has no training step of its own."""

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        """Unreduced losses. The loop weights the one named X by the batch's `X_weights`."""


class Reader(Network, Protocol):
    """Answers raw text.

    `windows` and `decode` are TensorFlow ops. The predictor and the export both run them, which
    is why they give the same answers.
    """

    @property
    def max_seq_length(self) -> int: ...

    @property
    def takes_pairs(self) -> bool | None:
        """None for a model from elsewhere, which does not say."""

    def windows(
        self, first: tf.RaggedTensor, second: tf.RaggedTensor, vocabulary: Vocabulary
    ) -> Features:
        """The model-sized pieces of a batch of texts. `example` says whose each one is."""

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        """Turns the outputs of windows into answers, one row for each example."""

    def table(self, answers: Arrays) -> tuple[list[str], list[list[Any]]]:
        """The answers for people to read: column names, and a row for each example."""


class Task(Reader, Objective, Protocol):
    """Answers raw text, and learns to from labelled examples."""

    def targets(self, examples: Sequence[Example], windows: Features) -> Features:
        """What each window should learn, with its weights."""

    def score(self, examples: Sequence[Example], answers: Arrays) -> dict[str, float]: ...
