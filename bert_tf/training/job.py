"""What fine-tuning starts from, works on, and gives."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.task import Answered, Examples, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.run import Run

KnownVectors = dict[bytes, np.ndarray]  # By the token ids of a window.


@dataclasses.dataclass(frozen=True)
class Start:
    """The models that a run starts from. Each is opened once, however many runs use it."""

    model: ModelOptions
    weights: SavedWeights | None = None  # Those of `model`, if they have been opened.
    teacher: SavedWeights | None = None
    # Those that `model` has given so far, so that no text goes through it twice.
    vectors: KnownVectors = dataclasses.field(default_factory=dict)


class Job(NamedTuple):
    """A run whose rows are checked and encoded."""

    options: FineTuneOptions
    devices: Devices
    start: Start
    run: Run
    task: Task
    splits: Mapping[str, EncodedSplit]

    @property
    def tokenizer(self) -> Tokenizer:
        return self.run.weights.require_tokenizer()

    @property
    def learns_unlabelled(self) -> bool:
        is_used = self.start.teacher or self.options.recipes.method.self_training
        return bool(is_used and "unlabelled" in self.splits)

    def learned_count(self, examples: Examples) -> int:
        """How many of these rows the model has learned, or will have by the end of the run."""
        learned = self.run.learned
        return int(learned.among(examples, self.task.what_is_learned).sum()) if learned else 0


class Trained(NamedTuple):
    """The model of the best step, or else of the last."""

    model: Evaluator
    step: int
    on_dev: Answered | None = None  # Its answers, if training has already asked for them.
