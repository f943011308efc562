"""What a classifier's label is: one class, several, a path through a hierarchy, or a number.

Each type turns a head's logits into `evidence`, [W windows, C classes], which can be averaged over
the windows of a text and compared with a teacher's.
"""

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from bert_tf.readers import labels as label_names
from bert_tf.tasks.numerics import log_softmax, log_sum_exp, sigmoid, softmax
from bert_tf.tasks.task import AnswerTable, Arrays, Examples

_TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class LabelType(abc.ABC):
    labels: Sequence[str]
    separator: str = ","
    thresholds: Sequence[float] | None = None

    @property
    @abc.abstractmethod
    def sizes(self) -> list[int]:
        """The number of outputs at each level of the head."""

    @abc.abstractmethod
    def targets(self, examples: Examples) -> np.ndarray: ...

    def evidence(self, logits: np.ndarray) -> np.ndarray:
        return logits

    @abc.abstractmethod
    def decode(self, evidence: np.ndarray) -> dict[str, np.ndarray]: ...

    @abc.abstractmethod
    def table(self, answers: Arrays) -> AnswerTable: ...

    @abc.abstractmethod
    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """How strongly each of `answers` gives this one `answer`."""


class Regression(LabelType):
    @property
    def sizes(self) -> list[int]:
        return [1]

    def targets(self, examples: Examples) -> np.ndarray:
        return np.array(label_names.label_values(examples), np.float32)

    def decode(self, evidence: np.ndarray) -> dict[str, np.ndarray]:
        return {"score": evidence[:, 0]}

    def table(self, answers: Arrays) -> AnswerTable:
        return AnswerTable(["score"], [[score] for score in answers["score"]])

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        return answers["score"]


class Classes(LabelType):
    """Labels that are made of classes, each with a probability."""

    remedy: ClassVar[str] = ""  # One more, for a row with an unknown label.

    @property
    def sizes(self) -> list[int]:
        return [len(self.labels)]

    @abc.abstractmethod
    def each_class(self, examples: Examples) -> Examples:
        """A row for each class that the examples have, with its name as the label."""

    def class_ids(self, examples: Examples) -> np.ndarray:
        """The number of each row of `each_class`."""
        rows = self.each_class(examples)
        return np.array(label_names.label_ids(rows, self.labels, self.remedy), np.int32)

    @abc.abstractmethod
    def log_probabilities(self, evidence: np.ndarray) -> np.ndarray: ...

    @abc.abstractmethod
    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        """In the form of `targets`."""

    @abc.abstractmethod
    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """The probability that the whole answer is right."""

    @abc.abstractmethod
    def cross_entropy(self, evidence: np.ndarray, targets: np.ndarray) -> np.ndarray: ...

    def is_right(self, targets: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        return (self.choose(probabilities) == targets).reshape(len(targets), -1).all(axis=1)

    @functools.cached_property
    def _names(self) -> np.ndarray:
        return np.array(list(self.labels), object)

    def _answers(self, label: np.ndarray, probabilities: np.ndarray) -> dict[str, np.ndarray]:
        """Each row names all the classes, since a server splits its outputs by rows."""
        names = np.broadcast_to(self._names, probabilities.shape)
        return {"label": label, "probabilities": probabilities, "labels": names}


class Single(Classes):
    """With thresholds, the class wins whose probability is the largest multiple of its own."""

    remedy = " If it marks rows of no class, name it in --none_label."

    def each_class(self, examples: Examples) -> Examples:
        return label_names.by_position(examples, self.labels, None)

    def targets(self, examples: Examples) -> np.ndarray:
        return self.class_ids(examples)

    def evidence(self, logits: np.ndarray) -> np.ndarray:
        return log_softmax(logits)

    def log_probabilities(self, evidence: np.ndarray) -> np.ndarray:
        return log_softmax(evidence)

    def decode(self, evidence: np.ndarray) -> dict[str, np.ndarray]:
        probabilities = softmax(evidence)
        return self._answers(self._names[self.choose(probabilities)], probabilities)

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        if self.thresholds:
            probabilities = probabilities / np.array(self.thresholds, np.float32)
        return probabilities.argmax(axis=1)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[np.arange(len(probabilities)), self.choose(probabilities)]

    def cross_entropy(self, evidence: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return -log_softmax(evidence)[np.arange(len(targets)), targets]

    def table(self, answers: Arrays) -> AnswerTable:
        rows = zip(answers["label"], self.confidence(answers["probabilities"]), strict=True)
        return AnswerTable(["label", "probability"], [list(row) for row in rows])

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """The log odds of the answer's label. Unlike a probability, they still move near 1."""
        probabilities = answers["probabilities"] + _TINY
        number = list(self.labels).index(str(answer["label"]))
        others = np.delete(probabilities, number, axis=1).sum(axis=1)
        return np.log(probabilities[:, number]) - np.log(others)


class Level(NamedTuple):
    """One level of a hierarchy."""

    logits: slice  # Those of its nodes, among all of the head's.
    nodes: np.ndarray  # [C]: where each path is at this level. A short path stays at its end.
    parents: np.ndarray  # Of each node, at the level above.


class Hierarchical(Single):
    """The classes are whole paths, so every answer is a valid one."""

    @functools.cached_property
    def levels(self) -> list[Level]:
        paths = [list(map(label_names.folded, path.split(self.separator))) for path in self.labels]
        levels = []
        above = np.zeros(len(paths), np.int32)
        start = 0
        for depth in range(1, max(map(len, paths)) + 1):
            names = [self.separator.join(path[:depth]) for path in paths]
            _, first_paths, nodes = np.unique(names, return_index=True, return_inverse=True)
            end = start + len(first_paths)
            levels.append(Level(slice(start, end), nodes.astype(np.int32), above[first_paths]))
            above = levels[-1].nodes
            start = end
        return levels

    @property
    def sizes(self) -> list[int]:
        return [len(level.parents) for level in self.levels]

    def each_class(self, examples: Examples) -> Examples:
        return label_names.as_paths(examples, self.separator)

    def evidence(self, logits: np.ndarray) -> np.ndarray:
        """The log probability of each path: at every level, a node competes with its siblings."""
        total = np.zeros((len(logits), len(self.labels)), np.float32)
        for level in self.levels:
            scores = logits[:, level.logits].copy()
            for parent in np.unique(level.parents):
                siblings = level.parents == parent
                scores[:, siblings] -= log_sum_exp(scores[:, siblings])[:, None]
            total += scores[:, level.nodes]
        return total


class Multi(Classes):
    """A sigmoid for each label."""

    def each_class(self, examples: Examples) -> Examples:
        named = label_names.by_position(examples, self.labels, self.separator)
        return label_names.each_label(named, self.separator)

    def targets(self, examples: Examples) -> np.ndarray:
        """[examples, C], with a 1 for each label that an example has."""
        examples = label_names.by_position(examples, self.labels, self.separator)
        counts = [len(label_names.parts_of(example, self.separator)) for example in examples]
        marks = np.zeros((len(examples), len(self.labels)), np.int32)
        marks[np.repeat(np.arange(len(examples)), counts), self.class_ids(examples)] = 1
        return marks

    def decode(self, evidence: np.ndarray) -> dict[str, np.ndarray]:
        probabilities = sigmoid(evidence)
        chosen = self.choose(probabilities)
        label = np.array(self.joined(chosen), object)
        return self._answers(label, probabilities) | {"chosen": chosen}

    def log_probabilities(self, evidence: np.ndarray) -> np.ndarray:
        return -np.logaddexp(0, -evidence)

    def joined(self, marks: np.ndarray) -> list[str]:
        """The marked labels of each row, as one text."""
        return [self.separator.join(self._names[row]) for row in marks.astype(bool)]

    def choose(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities >= np.array(self.thresholds or 0.5, np.float32)

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        return np.where(self.choose(probabilities), probabilities, 1 - probabilities).prod(axis=1)

    def cross_entropy(self, evidence: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.logaddexp(0, np.where(targets, -evidence, evidence))

    def table(self, answers: Arrays) -> AnswerTable:
        rows = zip(answers["label"], answers["probabilities"], strict=True)
        return AnswerTable(["label", *self.labels], [[label, *values] for label, values in rows])

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """The log odds of all the answer's labels; if it has none, those against the likeliest."""
        probabilities, chosen = answers["probabilities"], answer["chosen"]
        odds = np.log(probabilities + _TINY) - np.log(1 - probabilities + 1e-7)
        return odds[:, chosen].sum(axis=1) if chosen.any() else -odds.max(axis=1)


LABEL_TYPES: dict[str, type[LabelType]] = {
    "single": Single,
    "multi": Multi,
    "hierarchical": Hierarchical,
    "regression": Regression,
}
