"""A task says how raw text becomes windows, and how the network's outputs become answers.

It is a frozen dataclass, whose fields are the settings that a model folder stores. It needs only
NumPy, so it is the same for training and for every engine. `table.py` gives its other parts.
"""

import abc
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bert_tf.errors import UserError
from bert_tf.readers.example import Example, check_pairs
from bert_tf.tasks.settings import Settings
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Tokens, Window

Arrays = Mapping[str, np.ndarray]
Examples = Sequence[Example]


class AnswerTable(NamedTuple):
    """Answers for people to read, with a row for each example."""

    columns: list[str]
    rows: list[list[Any]]


class Answered(NamedTuple):
    """Examples that a model has run on: `outputs` by window, and `answers` by example."""

    examples: Examples
    windows: Features
    outputs: Arrays
    answers: Arrays


class Task(Settings, abc.ABC):
    head_name: ClassVar[str]  # What messages call its head.
    needs_offsets: ClassVar[bool] = False  # Whether its answers point into the raw text.
    classifies: ClassVar[bool] = False  # Whether TF Serving's `:classify` route can ask it.
    number_columns: Sequence[str] = ()  # The numbers that it reads beside each text.
    max_seq_length: int
    takes_pairs: bool | None  # None for a model from elsewhere, which does not say.

    @property
    def max_input_length(self) -> int | None:
        """The longest input that is not cut, with [CLS] and [SEP]. None if windows slide."""
        return None

    @property
    def tokens_read(self) -> tuple[int | None, int | None]:
        """How far into the text and into its pair a window can reach, from either end."""
        return self.max_input_length, self.max_input_length

    @property
    def has_classes(self) -> bool:
        """Whether an example's answer is made of classes, each with a probability."""
        return False

    def check_pairs(self, file: str, has_pairs: bool) -> None:
        check_pairs(file, has_pairs, self.takes_pairs)

    def inputs(self, examples: Examples) -> Examples:
        """What the model reads of labelled examples."""
        return examples

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """The texts by which rows count as the same: once one is learned, none is held out."""
        return example.text, example.pair or "", *map(str, example.numbers)

    def classes_of(self, example: Example) -> Sequence[str]:
        """Each class needs a row to learn from, whatever is held out."""
        return ()

    @abc.abstractmethod
    def windows(self, first: Tokens, second: Tokens, vocabulary: Vocabulary) -> list[Window]:
        """One or more, for a text and its pair. Without a pair, `second` has no ids."""

    @abc.abstractmethod
    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        """`outputs` have a row for each window, and the answers one for each example."""

    @abc.abstractmethod
    def table(self, answers: Arrays) -> AnswerTable: ...

    def decisions(self, probabilities: np.ndarray) -> tuple[list[str], np.ndarray]:
        """From rows of probabilities: each label that is chosen, and each row's confidence."""
        return [], np.zeros(0)

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """How strongly each of `answers` gives this one `answer`."""
        raise UserError("--explain is for classifiers, and this model is not one. Drop it.")


def excerpt(text: str, start: int, end: int) -> str:
    """Half of a surrogate pair becomes a question mark, as it must in a SavedModel's UTF-8."""
    return text[start:end].encode(errors="replace").decode()
