"""What the loop, the predictor, the report and the export need to know of a task.

A task is a frozen dataclass, whose fields are the settings that a model folder stores.
"""

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head
from bert_tf.outputs import Folder
from bert_tf.readers.example import Example, check_pairs
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.tasks.objective import Objective
from bert_tf.tasks.recorded import Record
from bert_tf.tasks.review import Review, RowScores
from bert_tf.tasks.settings import Given, Settings
from bert_tf.text.pieces import Pieces
from bert_tf.text.tokenizer import Tokenizer, split_alike
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, pad

Tensors = Mapping[str, tf.Tensor]
Arrays = Mapping[str, np.ndarray]
Table = tuple[list[str], list[list[Any]]]
Examples = Sequence[Example]
RunModel = Callable[[Features], Tensors]
TUNED = ("temperature", "thresholds", "target_precision", "sure_from")  # Fitted after training.

_as_text = np.vectorize(bytes.decode, otypes=[object])


def to_arrays(tensors: Tensors) -> dict[str, np.ndarray]:
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    arrays = {name: _as_text(a) if a.dtype == object else a for name, a in arrays.items()}
    if "labels" in arrays:
        arrays["labels"] = np.broadcast_to(arrays["labels"], arrays["probabilities"].shape)
    return arrays


class Answered(NamedTuple):
    """Examples that a model has run on: `outputs` by window, and `answers` by example."""

    examples: Examples
    windows: Features
    outputs: Tensors
    answers: Arrays


class Tuning(NamedTuple):
    """What to fit on held-out rows, in this order. The names are those of the flags."""

    calibrate: bool = False
    tune_thresholds: bool = False
    target_precision: float | None = None


class Network(Settings, abc.ABC):
    """A head for the encoder."""

    @abc.abstractmethod
    def build_head(self, encoder: Encoder) -> Head: ...


class TextTask(Network):
    """Answers raw text.

    `windows` and `decode` are TensorFlow ops. The predictor and the export both run them, which
    is why they give the same answers.
    """

    head_name: ClassVar[str]  # What messages call its head.
    head_bias: ClassVar[str | None] = None  # Shows this head in a checkpoint of the original.
    needs_offsets: ClassVar[bool] = False
    classifies: ClassVar[bool] = False  # Whether TF Serving's `:classify` route can ask it.
    number_columns: Sequence[str] = ()  # The numbers that it reads beside each text.
    max_seq_length: int
    takes_pairs: bool | None  # None for a model from elsewhere, which does not say.

    @property
    def max_input_length(self) -> int | None:
        """The longest input that is not cut, with [CLS] and [SEP]. None if windows slide."""
        return None

    @classmethod
    @abc.abstractmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        """Settles each setting: as given, else as the data or the model has it, else by default.

        Without `train`, the model's own head will answer. `unseen` are some rows to be answered.
        """

    @classmethod
    def has_head_in(cls, weights: SavedWeights, given: Given) -> bool:
        stored = weights.metadata.task
        return stored.name == cls.name if stored else cls.head_bias in weights.tensors

    def head_mismatch(self, weights: SavedWeights) -> str | None:
        """Why the stored head cannot serve this task, if it cannot."""
        if not self.has_head_in(weights, {}):
            return f"has no {self.head_name} head"
        stored = weights.metadata.settings_of(self.name).get("labels")
        if stored and stored != (wanted := self.record().settings["labels"]):
            return f"has the labels {', '.join(stored)}, not {', '.join(wanted)}"
        return None

    def inputs(self, examples: Examples) -> Examples:
        """What the model reads of labelled examples."""
        return examples

    def check_pairs(self, file: str, has_pairs: bool) -> None:
        check_pairs(file, has_pairs, self.takes_pairs)

    @abc.abstractmethod
    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        """The model-sized pieces of a batch of texts. `example` says whose each one is."""

    @abc.abstractmethod
    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        """Turns the outputs of windows into answers, one row for each example."""

    @abc.abstractmethod
    def table(self, answers: Arrays) -> Table:
        """The answers for people to read: column names, and a row for each example."""

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """How strongly each of `answers` gives this one `answer`."""
        raise UserError("--explain is for classifiers, and this model is not one. Drop it.")


class Task(TextTask, Objective):
    """Answers raw text, and learns to from labelled examples. Its one loss is named `label`."""

    head_scopes: ClassVar[tuple[str, ...]] = ("output_", "head/")  # How its weights' names start.
    epochs_count_examples: ClassVar[bool] = False  # Rather than their windows.
    answers_untrained: ClassVar[bool] = False  # If so, it is also scored before training.
    unit: ClassVar[str] = "rows"  # What the report calls its examples.
    record_names: ClassVar[Mapping[str, str]] = {}  # The original's files of records, by split.
    unread_options: ClassVar[frozenset[str]] = frozenset({"offsets"})  # Of `TableOptions`.

    @classmethod
    @abc.abstractmethod
    def read(
        cls, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        """The examples of "train", "dev" or "test", under the name of the split that they serve."""

    @classmethod
    def from_records(
        cls, split: str, records: Iterator[Record], settings: Given
    ) -> tuple[Examples, Given]:
        """The examples in the original's TFRecords, and the settings that they were made with."""
        raise UserError(
            f"{next(records).file}: a {cls.head_name} does not read TFRecords. Give texts."
        )

    @property
    @abc.abstractmethod
    def metrics(self) -> Sequence[str]:
        """The names that `score` gives, the most telling first."""

    @abc.abstractmethod
    def targets(self, examples: Examples, windows: Features) -> Features:
        """What each window should learn: `label_ids` and `label_weights`."""

    @abc.abstractmethod
    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]: ...

    @abc.abstractmethod
    def review(self, examples: Examples, answers: Arrays) -> Review: ...

    def output_names(self, splits: Collection[str]) -> list[str]:
        """The files that `write_outputs` may write, given these splits."""
        return ["predictions.tsv"] if "test" in splits else []

    @abc.abstractmethod
    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        """Writes the command's files of answers, given those of each split that was run."""

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """The texts by which rows count as the same: once one is learned, none is held out."""
        return example.text, example.pair or "", *map(str, example.numbers)

    def classes_of(self, example: Example) -> Sequence[str]:
        """Each class needs a row to learn from, whatever is held out."""
        return ()

    def training_rows(
        self,
        examples: Examples,
        windows: Features,
        seed: int,
        hard_negatives: int,
        start: Callable[[], Arrays],
    ) -> tuple[Features, int]:
        """The windows to learn from, and how many in a row make one example of a batch.

        `start` gives the answers of the model that the run started from.
        """
        return windows, 1

    def write_records(self, path: str, split: str, examples: Examples, windows: Features) -> None:
        """Writes a split's windows as TFRecords, if `record_names` has that split."""

    def evaluate(self, answered: Answered, batch_size: int) -> dict[str, float]:
        """The lines of `eval_results.txt`, but for the step."""
        examples, windows, outputs, answers = answered
        batch = pad(windows)
        weights = batch["label_weights"].numpy().reshape(len(batch["example"]), -1)
        losses = native.on_tf_tensors(self.losses)(outputs, batch)["label"]
        losses = losses.numpy().reshape(weights.shape) * weights
        starts = np.arange(0, len(weights), batch_size)
        losses, weights = (
            np.add.reduceat(v.sum(axis=1, dtype=float), starts) for v in (losses, weights)
        )
        scores = {f"eval_{name}": float(v) for name, v in self.score(examples, answers).items()}
        scores["eval_loss"] = float(losses.sum() / max(weights.sum(), 1))
        scores["loss"] = float(np.mean(losses / np.maximum(weights, 1)))  # As the original has it.
        return scores

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        wrong = {(m.example.where, m.example.text) for m in self.review(examples, answers).mistakes}
        is_right = [(example.where, example.text) not in wrong for example in examples]
        return RowScores(f"{self.unit} wholly right", np.array(is_right, float))

    def baselines(self, train: Examples, examples: Examples) -> dict[str, Arrays]:
        """By name, how simple methods that learn from `train` answer the examples."""
        return {}

    def suspects(
        self, examples: Examples, answers: Arrays, baselines: Mapping[str, Arrays]
    ) -> Review:
        """The held-out rows whose labels may be wrong, as mistakes."""
        return self.review(examples, answers)

    def class_counts(self, windows: Features) -> dict[str, int]:
        """The examples of each class. Empty if the labels are not classes."""
        return {}

    @property
    def has_classes(self) -> bool:
        """Whether an example's answer is made of classes, each with a probability."""
        return False

    def tuned(self, held_out: Sequence[Answered], tuning: Tuning) -> Self:
        """The same task, with the settings that suit these examples best."""
        return self

    def tuning_notes(self) -> list[str]:
        """What was tuned, in sentences."""
        return []

    def of_teacher(self, teacher: SavedWeights, student: Tokenizer) -> Self:
        """The task as a teacher does it. By default, on the student's own windows."""
        if not split_alike(teacher.require_tokenizer(), student):
            raise UserError(
                f"{teacher.origin} splits words unlike the student, so they cannot be compared "
                "token by token. Use a student with the same vocabulary, or --student_layers."
            )
        return self

    def soft_targets(
        self, run: RunModel, tokenizer: Tokenizer, examples: Examples, windows: Features
    ) -> tf.Tensor:
        """What a teacher with this task, run and tokenizer says of each of a student's windows."""
        return run(windows)["logits"]

    @abc.abstractmethod
    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> tf.Tensor:
        """For each window, how far the outputs are from those of the batch's `teacher`."""


def divergence(logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """Kullback-Leibler over the last axis, scaled so that its gradient ignores the temperature."""
    wanted, found = (ops.log_softmax(values / temperature) for values in (teacher, logits))
    return temperature**2 * ops.sum(ops.exp(wanted) * (wanted - found), axis=-1)
