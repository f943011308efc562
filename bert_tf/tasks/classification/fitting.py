"""The part of a classifier that learns from a model's vectors, with no step of gradient descent.

There is a vector for each window.
"""

import dataclasses

import numpy as np

from bert_tf.readers.labels import as_rows
from bert_tf.tasks.classification import linear
from bert_tf.tasks.classification.label_types import Hierarchical
from bert_tf.tasks.classification.linear import Linear, Rows
from bert_tf.tasks.classification.scope import Scope
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.numerics import softmax
from bert_tf.tasks.retrieval import unit
from bert_tf.tasks.task import Arrays, Examples
from bert_tf.text.windows import Features

_ROUNDS = 2  # Of self-training.
_TRUSTED = 0.8  # The share of the unlabelled rows that it takes.
_CENTRE_ROWS = 3000  # In all. A centre gains little from more.
_FEWEST_CENTRE_ROWS = 5
_DOUBTFUL = 3  # So many times as many rows as are wanted are grouped.


class Fitting:
    def __init__(self, task: Classification) -> None:
        self.task = task

    @property
    def has_one_class_a_row(self) -> bool:
        return self.task.label_type in ("single", "hierarchical")

    def name_rows(self) -> Examples:
        """A row for each label that is made of words."""
        if self.task.takes_pairs:
            return []
        return as_rows(name for name in self.task.labels if name != self.task.none_label)

    def numbered_rows(self, examples: Examples) -> Examples:
        """For contrastive training: those that have a class, with its number as their label."""
        numbers = self.task.classes.class_ids(examples).tolist()
        return [
            dataclasses.replace(example, label=str(number))
            for example, number in zip(examples, numbers, strict=True)
            if not self.task.is_none[number]
        ]

    def head(
        self,
        vectors: np.ndarray,
        windows: Features,
        penalty: float,
        start: Linear | None = None,
        unlabelled: np.ndarray | None = None,
    ) -> Linear:
        """`windows` have the targets. With `unlabelled` vectors, it also learns its own answers."""
        labels, weights = windows["label_ids"], windows["label_weights"]
        head = self._fit(vectors, labels, weights, penalty, start)
        if unlabelled is None:
            return head
        for _ in range(_ROUNDS):
            chosen, guesses = self._trusted(head(unlabelled), labels)
            share = min(1, len(labels) / max(len(chosen), 1))  # They never outweigh the labels.
            head = self._fit(
                np.concatenate([vectors, unlabelled[chosen]]),
                np.concatenate([labels, guesses]),
                np.concatenate([weights, np.full(len(chosen), share, np.float32)]),
                penalty,
                start,
            )
        return head

    def _trusted(self, logits: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The most confident rows of each class, and their classes.

        Each class gets its share of the labelled rows at most, or an early lead would grow.
        """
        probabilities = softmax(self.task.head_labelling.evidence(logits))
        guesses = probabilities.argmax(axis=1)
        order = np.argsort(-probabilities.max(axis=1), kind="stable")
        shares = linear.class_shares(np.bincount(labels, minlength=len(self.task.labels)))
        quotas = (_TRUSTED * len(logits) * shares).astype(int)
        chosen = np.concatenate([order[guesses[order] == n][:q] for n, q in enumerate(quotas)])
        return chosen, guesses[chosen]

    def _fit(
        self,
        vectors: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray,
        penalty: float,
        start: Linear | None,
    ) -> Linear:
        task, labelling = self.task, self.task.head_labelling
        weights = weights.reshape(len(vectors), -1)
        if task.label_type == "multi":
            return linear.for_marks(Rows(vectors, labels.astype("f"), weights), penalty, start)
        if task.label_type == "regression":
            mean, deviation = task.label_scale or (0, 1)
            scores = ((labels - mean) / deviation).astype("f")[:, None]
            return linear.for_numbers(Rows(vectors, scores, weights), penalty, start)

        levels = [labels]
        if isinstance(labelling, Hierarchical):
            levels, start = [level.nodes[labels] for level in labelling.levels], None
        heads = []
        for classes, size in zip(levels, labelling.sizes, strict=True):
            marks = (classes[:, None] == np.arange(size)).astype("f")
            heads.append(linear.for_classes(Rows(vectors, marks, weights), penalty, start))
        return Linear(*map(np.concatenate, zip(*heads, strict=True)))

    def outputs(self, head: Linear, vectors: np.ndarray) -> Arrays:
        """Those that the network would give with this head."""
        mean, deviation = self.task.label_scale or (0, 1)
        outputs = {"logits": mean + deviation * head(vectors)}
        if self.task.scope:
            outputs["nearness"] = (unit(vectors) @ self.task.scope.vectors.T).max(axis=1)
        return outputs

    def centre_rows(self, windows: Features) -> np.ndarray:
        """The numbers of the windows that `with_centres` needs: some of each class."""
        most = max(_FEWEST_CENTRE_ROWS, _CENTRE_ROWS // len(self.task.labels))
        some = [rows[:: -(-len(rows) // most)] for rows in self._members(windows)]
        return np.unique(np.concatenate(some))

    def with_centres(self, vectors: np.ndarray, windows: Features) -> Classification:
        """The task with a scope around these windows' classes. Its cut is still to be placed."""
        vectors = unit(vectors)
        centres = np.array([vectors[rows].mean(axis=0) for rows in self._members(windows)])
        return dataclasses.replace(self.task, scope=Scope.around(unit(centres)))

    def _members(self, windows: Features) -> list[np.ndarray]:
        """The windows of each class that has any."""
        labels = windows["label_ids"]
        classes = np.flatnonzero(~self.task.is_none)
        marks = (labels[:, number] if labels.ndim == 2 else labels == number for number in classes)
        return [rows for rows in map(np.flatnonzero, marks) if len(rows)]

    def most_worth_labelling(self, answers: Arrays, vectors: np.ndarray, count: int) -> np.ndarray:
        """Of the most doubtful rows in scope, one from each group of like rows; by their numbers.

        Here there is a vector for each row.
        """
        from sklearn.cluster import KMeans

        probabilities = answers["probabilities"]
        if self.has_one_class_a_row:
            ranked = np.sort(probabilities, axis=1)
            lead = ranked[:, -1] - ranked[:, -2]
        else:
            lead = self.task.classes.confidence(probabilities)
        order = np.argsort(lead, kind="stable")
        if "in_scope" in answers:
            order = order[answers["in_scope"][order]]
        doubtful = order[: _DOUBTFUL * count]
        points = unit(vectors[doubtful])
        if len(np.unique(points, axis=0)) <= count:
            return doubtful[:count]
        distances = KMeans(count, n_init=1, random_state=0).fit_transform(points)
        return doubtful[np.unique(distances.argmin(axis=0))]
