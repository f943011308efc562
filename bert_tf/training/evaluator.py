"""Runs a model on rows that are already encoded, and scores it."""

import dataclasses
import functools

import numpy as np

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.heads import ClassifierHead, TaskModel
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import learning_of, scoring_of
from bert_tf.tasks.task import Answered, Arrays, Task
from bert_tf.text.windows import Features, select

_VECTOR_BATCH_SIZE = 32


@dataclasses.dataclass(frozen=True)
class Evaluator:
    """A model in memory, on the devices that train. It stays compiled between evaluations."""

    task: Task
    runner: Runner
    batch_size: int

    @classmethod
    def of(
        cls, weights: SavedWeights, task: Task, devices: Devices, batch_size: int
    ) -> "Evaluator":
        model = build_model(weights, learning_of(task), devices)
        return cls(task, Runner(model, devices), batch_size)

    @property
    def model(self) -> TaskModel:
        return self.runner.model

    def for_task(self, task: Task) -> "Evaluator":
        """The same weights under other settings, which may give the head more outputs."""
        devices = self.runner.devices
        with devices.scope():
            head = learning_of(task).build_head(self.model.encoder)
        values = devices.fetch(self.model.head.named_weights())
        for name, weight in head.named_weights().items():
            weight.assign(values[name])
        return Evaluator(
            task, Runner(TaskModel(self.model.encoder, head), devices), self.batch_size
        )

    @functools.cached_property
    def with_vectors(self) -> "Evaluator":
        """A classifier whose outputs also have the `pooled` vectors."""
        other = self.for_task(self.task)
        assert isinstance(other.model.head, ClassifierHead)
        other.model.head.gives_vectors = True
        return dataclasses.replace(other, batch_size=max(self.batch_size, _VECTOR_BATCH_SIZE))

    def vectors(self, windows: Features) -> np.ndarray:
        order = np.argsort(windows["input_ids"].lengths, kind="stable")  # For less padding.
        found = self.with_vectors.outputs(select(windows, order), "Computing vectors")["pooled"]
        return found[np.argsort(order)]

    def outputs(self, windows: Features, title: str) -> Arrays:
        """`title` is that of the progress bar."""
        return self.runner.run_windows(windows, self.task.max_seq_length, self.batch_size, title)

    def answer(self, split: EncodedSplit, title: str = "Evaluating") -> Answered:
        outputs = self.outputs(split.windows, title)
        answers = self.task.decode(outputs, split.windows, split.examples)
        return Answered(split.examples, split.windows, outputs, answers)

    def scores(self, answered: Answered) -> dict[str, float]:
        """The lines of `eval_results.txt`, but for the step."""
        scores = scoring_of(self.task).score(answered.examples, answered.answers)
        losses = learning_of(self.task).mean_losses(answered, self.batch_size)
        return {f"eval_{name}": float(value) for name, value in scores.items()} | losses


def decoded_by(task: Task, answered: Answered) -> Answered:
    """The answers that the same outputs give under other settings, such as calibrated ones."""
    return answered._replace(
        answers=task.decode(answered.outputs, answered.windows, answered.examples)
    )
