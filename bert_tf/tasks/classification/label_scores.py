"""How each type of label is scored and reviewed. `true` is what its `targets` gives.

scikit-learn is slow to import, so it is imported where it is used.
"""

import abc
import statistics
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from bert_tf.readers import labels as label_names
from bert_tf.tasks import baseline, review
from bert_tf.tasks.classification.label_types import (
    Hierarchical,
    LabelType,
    Multi,
    Regression,
    Single,
)
from bert_tf.tasks.review import Confusion, Mistake, Review, RowScores
from bert_tf.tasks.scoring import correlations
from bert_tf.tasks.task import Arrays, Examples

L = TypeVar("L", bound=LabelType)
S = TypeVar("S", bound=Single)


class LabelScores(abc.ABC, Generic[L]):
    def __init__(self, labelling: L, extra_metric: str | None = None) -> None:
        self.labelling = labelling
        self.labels = labelling.labels
        self.extra_metric = extra_metric

    @property
    @abc.abstractmethod
    def metrics(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]: ...

    @abc.abstractmethod
    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores: ...

    @abc.abstractmethod
    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        """The evidence of each for the `new` rows of features, or one row of it for all."""

    @abc.abstractmethod
    def review(self, examples: Examples, answers: Arrays) -> Review: ...

    def suspects(self, examples: Examples, answers: Arrays, second: Arrays) -> Review:
        """Two models seldom err alike, so a `second` opinion clears many rows that are right."""
        return self.review(examples, answers)


class SingleScores(LabelScores[S]):
    @property
    def metrics(self) -> Sequence[str]:
        return ("accuracy", "macro_f1", *filter(None, [self.extra_metric]))

    def predicted(self, answers: Arrays) -> np.ndarray:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers[label] for label in answers["label"]])

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        return _accuracy_and_f1(true, self.predicted(answers), self.extra_metric)

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        return RowScores("accuracy", (self.predicted(answers) == true).astype(float))

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        found = baseline.class_probabilities(known, true, new, len(self.labels))
        shares = np.bincount(true, minlength=len(self.labels))[None] / len(true)
        return {"TF-IDF": np.log(found + 1e-9), "The majority class": np.log(shares + 1e-9)}

    def review(self, examples: Examples, answers: Arrays) -> Review:
        true, predicted = self.labelling.targets(examples), self.predicted(answers)
        expected, found = self._named(true), self._named(predicted)
        confidence = self.labelling.confidence(answers["probabilities"])
        right = np.sum(true == predicted)
        return Review(
            review.mistakes(examples, expected, found, confidence),
            review.by_class(true, predicted, self.labels),
            self._confusion(expected, found),
            summary=f"The model labels {review.share(right, len(true), 'rows')} correctly.",
            only_answer=review.only_answer(expected, found),
            confidence=(confidence.mean(), right / len(true)),
        )

    def suspects(self, examples: Examples, answers: Arrays, second: Arrays) -> Review:
        true = self.labelling.targets(examples)
        both = (answers["probabilities"] + second["probabilities"]) / 2
        doubt = 1 - both[range(len(true)), true]  # The probability of any other label.
        found = self._named(both.argmax(axis=1))
        return Review(review.mistakes(examples, self._named(true), found, doubt))

    def _named(self, numbers: np.ndarray) -> list[str]:
        return [self.labels[number] for number in numbers]

    def _confusion(self, expected: Sequence[str], found: Sequence[str]) -> Confusion:
        return review.confusion(expected, found)


class HierarchicalScores(SingleScores[Hierarchical]):
    @property
    def metrics(self) -> Sequence[str]:
        return (*super().metrics, *self._nodes_by_metric)

    @property
    def _nodes_by_metric(self) -> dict[str, np.ndarray]:
        levels = enumerate(self.labelling.levels, 1)
        return {f"level_{depth}_accuracy": level.nodes for depth, level in levels}

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        predicted = self.predicted(answers)
        scores = super().score(true, answers)
        for name, nodes in self._nodes_by_metric.items():
            scores[name] = float(np.mean(nodes[true] == nodes[predicted]))
        return scores

    def _confusion(self, expected: Sequence[str], found: Sequence[str]) -> Confusion:
        """Of the first level at which the paths part. Whole paths are too many to read."""
        separator = self.labelling.separator
        depth = 1 + int(np.argmax(np.array(self.labelling.sizes) > 1))

        def shortened(paths: Sequence[str]) -> list[str]:
            return [separator.join(path.split(separator)[:depth]).strip() for path in paths]

        counted = f"rows, by level {depth} of their labels"
        return review.confusion(shortened(expected), shortened(found), counted)


class MultiScores(LabelScores[Multi]):
    """`accuracy` asks for all of a row's labels to be right."""

    @property
    def metrics(self) -> Sequence[str]:
        return ("macro_f1", "micro_f1", "accuracy")

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        from sklearn import metrics

        predicted = answers["chosen"].astype(np.int32)
        scores = _accuracy_and_f1(true, predicted, self.extra_metric)
        return scores | {"micro_f1": metrics.f1_score(true, predicted, average="micro")}

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        predicted = answers["chosen"].astype(np.int32)
        shared = (true * predicted).sum(axis=1)
        total = (true + predicted).sum(axis=1)
        return RowScores("mean F1 of a row", np.where(total, 2 * shared / np.maximum(total, 1), 1))

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        from scipy.special import logit

        found = baseline.label_probabilities(known, true, new).clip(1e-9, 1 - 1e-9)
        commonest = np.frombuffer(statistics.mode(row.tobytes() for row in true), true.dtype)[None]
        return {"TF-IDF": logit(found), "The majority class": 2.0 * commonest - 1}

    def review(self, examples: Examples, answers: Arrays) -> Review:
        true, predicted = self.labelling.targets(examples), answers["chosen"].astype(np.int32)
        probabilities = answers["probabilities"]
        differs = true != predicted
        marks = [true & predicted, true > predicted, true < predicted]
        counts = np.stack([cells.sum(axis=0) for cells in marks], axis=1)
        hits, missed, extra = counts.sum(axis=0)
        wrong = review.mistakes(
            examples,
            self._with_probabilities(true, differs, probabilities),
            self._with_probabilities(predicted, differs, probabilities),
            _largest_error(true, differs, probabilities),
            (np.compress(row, self.labels).tolist() for row in differs),
        )
        whole = review.share(len(true) - len(wrong), len(true), "rows")
        expected = self.labelling.joined(true)
        return Review(
            wrong,
            review.by_class(true, predicted, self.labels),
            Confusion(self.labels, ("found", "missed", "wrongly given"), counts, "It counts rows."),
            measure="probability off by",
            summary=f"The model finds {review.share(hits, hits + missed, 'labels')}, and gives "
            f"{extra:,} wrong ones. It gets {whole} wholly right.",
            only_answer=review.only_answer(expected, list(answers["label"]), "no label"),
        )

    def suspects(self, examples: Examples, answers: Arrays, second: Arrays) -> Review:
        both = (answers["probabilities"] + second["probabilities"]) / 2
        true, chosen = self.labelling.targets(examples), self.labelling.choose(both)
        doubt = _largest_error(true, true != chosen, both)
        expected, found = self.labelling.joined(true), self.labelling.joined(chosen)
        return Review(review.mistakes(examples, expected, found, doubt))

    def _with_probabilities(
        self, marks: np.ndarray, differs: np.ndarray, probabilities: np.ndarray
    ) -> list[str]:
        """Each row's labels. One that was missed or wrongly given has the model's probability."""

        def shown(row: int, number: Any) -> str:
            if not differs[row, number]:
                return self.labels[number]
            return f"{self.labels[number]} ({review.rounded(probabilities[row, number])})"

        return [
            ", ".join(shown(row, number) for number in np.flatnonzero(own))
            for row, own in enumerate(marks)
        ]


class RegressionScores(LabelScores[Regression]):
    @property
    def metrics(self) -> Sequence[str]:
        return ("pearson", "spearman")

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        return correlations(true, answers["score"])

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        errors = np.abs(answers["score"] - true).astype(float)
        return RowScores("mean absolute error", errors, is_error=True)

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        found = baseline.numbers(known, true, new)[:, None]
        return {"TF-IDF": found, "The median": np.median(true)[None, None]}

    def review(self, examples: Examples, answers: Arrays) -> Review:
        true = np.array(label_names.label_values(examples))  # In float64, to show them as typed.
        found = answers["score"].astype(float)
        errors = np.abs(true - found)
        mistakes = [
            Mistake(example, f"{label:.15g}", f"{float(review.readable(score, '')):.15g}", error)
            for example, label, score, error in zip(examples, true, found, errors, strict=True)
        ]
        is_constant = found.std() < 0.1 * true.std()
        return Review(
            mistakes,
            measure="error",
            summary=f"The model is off by {review.readable(errors.mean())} on average, over "
            f"{len(true):,} rows whose labels run from {review.readable(true.min())} to "
            f"{review.readable(true.max())}.",
            only_answer=f"about {review.readable(found.mean())}" if is_constant else "",
            points=np.stack([true, found], axis=1),
        )


LABEL_SCORES: dict[str, type[LabelScores]] = {
    "single": SingleScores,
    "multi": MultiScores,
    "hierarchical": HierarchicalScores,
    "regression": RegressionScores,
}


def _accuracy_and_f1(
    true: np.ndarray, predicted: np.ndarray, extra_metric: str | None
) -> dict[str, float]:
    from sklearn import metrics

    scores = {
        "accuracy": metrics.accuracy_score(true, predicted),
        "macro_f1": metrics.f1_score(true, predicted, average="macro"),
    }
    if extra_metric:
        scorer = {"f1": metrics.f1_score, "mcc": metrics.matthews_corrcoef}[extra_metric]
        scores[extra_metric] = scorer(true, predicted)
    return scores


def _largest_error(true: np.ndarray, differs: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each row, how far a probability is from its 0 or 1, among the labels that are wrong."""
    return (np.abs(probabilities - true) * differs).max(axis=1)
