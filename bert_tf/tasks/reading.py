"""The part of a task that reads its rows, and makes its settings from flags, rows and a model."""

import abc
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers.labels import folded
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.tasks import encoding
from bert_tf.tasks.recorded import FeatureRecord
from bert_tf.tasks.settings import Given
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.tokenizer import Tokenizer, split_alike

T = TypeVar("T", bound=Task)


class Reading(abc.ABC, Generic[T]):
    head_bias: ClassVar[str | None] = None  # Shows this head in a checkpoint of Google's code.
    unread_options: ClassVar[frozenset[str]] = frozenset({"offsets"})  # Of `TableOptions`.

    def __init__(self, task_type: type[T]) -> None:
        self.task_type = task_type

    @abc.abstractmethod
    def read(
        self, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        """The examples of "train", "dev" or "test", under the name of the split that they serve."""

    def from_records(
        self, split: str, records: Iterator[FeatureRecord], settings: Given
    ) -> tuple[Examples, Given]:
        """The examples in Google's TFRecords, and the settings that they were made with."""
        raise UserError(
            f"{next(records).file}: a {self.task_type.head_name} does not read TFRecords. Give "
            "texts."
        )

    @abc.abstractmethod
    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> T:
        """Decides each setting: as given, else as the data or the model has it, else by default.

        Without `train`, the model's own head will answer. `unseen` are some rows to be answered.
        """

    def stored(self, weights: SavedWeights) -> dict[str, Any]:
        """The model's settings for this task: none, if it was trained for another."""
        return weights.metadata.settings_of(self.task_type.name)

    def has_head_in(self, weights: SavedWeights, given: Given) -> bool:
        if weights.metadata.task:
            return weights.metadata.task.name == self.task_type.name
        return self.head_bias in weights.tensors

    def head_mismatch(self, task: T, weights: SavedWeights) -> str | None:
        """Why the stored head cannot serve the task, if it cannot."""
        if not self.has_head_in(weights, {}):
            return f"has no {task.head_name} head"
        stored = self.stored(weights).get("labels")
        wanted = task.record().settings.get("labels", ())
        if stored and stored != wanted:
            return f"has the labels {', '.join(stored)}, not {', '.join(wanted)}"
        return None

    def shared_labels(self, task: T, weights: SavedWeights) -> dict[int, int]:
        """If the stored head differs only in its labels: the stored number of each that stays."""
        stored = self.stored(weights).get("labels")
        wanted = task.record().settings.get("labels")
        if not (stored and wanted and self.head_mismatch(task, weights)):
            return {}
        as_stored: dict[str, Any] = {"labels": stored}
        if self.head_mismatch(dataclasses.replace(task, **as_stored), weights):
            return {}
        numbers = {folded(label): number for number, label in enumerate(stored)}
        return {n: numbers[name] for n, name in enumerate(map(folded, wanted)) if name in numbers}

    def of_teacher(self, task: T, teacher: SavedWeights, student: Tokenizer) -> T:
        """The task as a teacher does it. By default, on the student's own windows."""
        if not split_alike(teacher.require_tokenizer(), student):
            raise UserError(
                f"{teacher.origin} splits words unlike the student, so they cannot be compared "
                "token by token. Use a student with the same vocabulary, or --student_layers."
            )
        return task


def choose_length(
    weights: SavedWeights,
    given: int | str | None,
    stored: int | None,
    train: Examples = (),
    reserved: int = 0,
) -> int:
    """`given` may be "auto", for the length of most training texts plus so many `reserved`."""
    most = weights.config.max_position_embeddings
    if not (given or stored or train) and weights.trained_length:
        stored = weights.trained_length
        logging.info("max_seq_length is %d, as %s was trained.", stored, weights.origin)
    length = given if isinstance(given, int) else stored or min(128, most)
    if given == "auto" and train:
        lengths = encoding.sizes_of(weights.require_tokenizer(), train).lengths
        wanted = max(5, math.ceil(np.percentile(lengths, 95))) + reserved
        length = min(wanted, most)
        logging.info("max_seq_length is %d; %d would hold 95%% of the texts.", length, wanted)
    check_length(length, weights)
    return length


def check_length(length: int, weights: SavedWeights) -> None:
    limit = weights.config.max_position_embeddings
    if length > limit:
        raise UserError(
            f"The sequence length is {length}, but the model has only {limit} positions. "
            f"Use --max_seq_length={limit} or less."
        )


def head_dropout_of(weights: SavedWeights) -> dict[str, Any]:
    """A model from elsewhere may have its own default."""
    rate = weights.config.classifier_dropout
    return {} if rate is None else {"head_dropout": rate}


def in_stored_order(labels: Sequence[str], stored: Mapping[str, Any]) -> Sequence[str]:
    """A trained head that has the same labels is kept, so they must keep its order."""
    return stored["labels"] if set(labels) == set(stored.get("labels", ())) else labels
