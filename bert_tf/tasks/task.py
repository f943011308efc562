"""What the loop, the predictor, the report and the export need to know of a task."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head
from bert_tf.tasks.review import Review
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features

Tensors = Mapping[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Table = tuple[list[str], list[list[Any]]]


class Network(Protocol):
    """A head for the encoder. It is a dataclass, whose fields a model folder stores."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    name: ClassVar[str]

    def build_head(self, encoder: Encoder) -> Head: ...


def describe(network: Network) -> dict[str, Any]:
    """The network as a model folder's JSON gives it back."""
    return json.loads(json.dumps({"name": network.name, **dataclasses.asdict(network)}))


class Objective(Network, Protocol):
    """Something to learn. It has no training step of its own."""

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        """Unreduced losses. The loop weights the one named X by the batch's `X_weights`."""


class Reader(Network, Protocol):
    """Answers raw text.

    `windows` and `decode` are TensorFlow ops. The predictor and the export both run them, which
    is why they give the same answers.
    """

    needs_offsets: ClassVar[bool]

    @property
    def max_seq_length(self) -> int: ...

    @property
    def reach(self) -> int | None:
        """The longest input that is not cut, with [CLS] and [SEP]. None if windows slide."""

    @property
    def takes_pairs(self) -> bool | None:
        """None for a model from elsewhere, which does not say."""

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        """The model-sized pieces of a batch of texts. `example` says whose each one is."""

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        """Turns the outputs of windows into answers, one row for each example."""

    def table(self, answers: Arrays) -> Table:
        """The answers for people to read: column names, and a row for each example."""


class Task(Reader, Objective, Protocol):
    """Answers raw text, and learns to from labelled examples. Its one loss is named `label`."""

    @property
    def metrics(self) -> Sequence[str]:
        """The names that `score` gives, the most telling first."""

    def targets(self, examples: Sequence[Example], windows: Features) -> Features:
        """What each window should learn: `label_ids` and `label_weights`."""

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> tf.Tensor:
        """For each window, how far the outputs are from those of the batch's `teacher`."""

    def score(self, examples: Sequence[Example], answers: Arrays) -> dict[str, float]: ...

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review: ...


def divergence(logits: tf.Tensor, teacher: tf.Tensor, temperature: float) -> tf.Tensor:
    """Kullback-Leibler over the last axis, scaled so that its gradient ignores the temperature."""
    wanted, found = (tf.nn.log_softmax(values / temperature) for values in (teacher, logits))
    return temperature**2 * tf.reduce_sum(tf.exp(wanted) * (wanted - found), axis=-1)
