"""What a classifier's label is: one class, several, a path through a hierarchy, or a number.

Each type turns a head's logits into `evidence`, [W, C], which can be averaged over the windows of a
text and compared with a teacher's. scikit-learn is slow to import, and only scoring needs it.
"""

import dataclasses
import functools
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example
from bert_tf.tasks import baseline, review
from bert_tf.tasks.review import Confusion, Mistake, Review, RowScores
from bert_tf.tasks.task import Arrays, Table, divergence

_TINY = 1e-30


@dataclasses.dataclass(frozen=True)
class Single:
    """With thresholds, the class wins whose probability is the largest multiple of its own."""

    labels: Sequence[str]
    separator: str = ","
    thresholds: Sequence[float] | None = None
    metric: str | None = None  # "f1" or "mcc", beside the scores that are always given.
    deviation: float = 1.0  # The unit in which a number's error is learned.

    @property
    def sizes(self) -> list[int]:
        """The number of outputs at each level of the head."""
        return [len(self.labels)]

    @property
    def metrics(self) -> Sequence[str]:
        return ("accuracy", "macro_f1", *filter(None, [self.metric]))

    def each_class(self, examples: Sequence[Example]) -> Sequence[Example]:
        """A row for each class that the examples have, with its name as the label."""
        return label_names.by_position(examples, self.labels, None)

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array(label_names.label_ids(self.each_class(examples), self.labels), np.int32)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return native.cross_entropy(targets, logits)

    def evidence(self, logits: Tensor) -> Tensor:
        return ops.log_softmax(logits)

    def soft_losses(self, logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
        return divergence(self.evidence(logits), teacher, temperature)

    def decode(self, evidence: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = tf.nn.softmax(evidence)
        label = tf.gather(list(self.labels), self.choose(probabilities))
        return self._with_names(label, probabilities)

    def choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        """In the form of `targets`."""
        scaled = probabilities / tf.constant(self.thresholds) if self.thresholds else probabilities
        return tf.argmax(scaled, axis=1)

    def confidence_in(self, probabilities: tf.Tensor) -> tf.Tensor:
        """The probability that the whole answer is right."""
        return tf.gather(probabilities, self.choose(probabilities), batch_dims=1)

    def surprise(self, evidence: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """As `losses`, but from evidence."""
        return tf.nn.sparse_softmax_cross_entropy_with_logits(targets, evidence)

    def _with_names(self, label: tf.Tensor, probabilities: tf.Tensor) -> dict[str, tf.Tensor]:
        # A server splits its outputs by rows. Elsewhere `to_arrays` repeats one row without copies.
        names = tf.tile([list(self.labels)], [1 if tf.executing_eagerly() else tf.size(label), 1])
        return {"label": label, "probabilities": probabilities, "labels": names}

    def predicted(self, answers: Arrays) -> np.ndarray:
        """In the form of `targets`."""
        numbers = {label: number for number, label in enumerate(self.labels)}
        return np.array([numbers[label] for label in answers["label"]])

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        from sklearn import metrics

        predicted = self.predicted(answers)
        scores = {
            "accuracy": metrics.accuracy_score(true, predicted),
            "macro_f1": metrics.f1_score(true, predicted, average="macro"),
        }
        if self.metric:
            scorer = {"f1": metrics.f1_score, "mcc": metrics.matthews_corrcoef}[self.metric]
            scores[self.metric] = scorer(true, predicted)
        return scores

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        return RowScores("accuracy", (self.predicted(answers) == true).astype(float))

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        """The evidence of each for the `new` rows of features, or one row of it for all."""
        found = baseline.class_probabilities(known, true, new, len(self.labels))
        shares = np.bincount(true, minlength=len(self.labels))[None] / len(true)
        return {"TF-IDF": np.log(found + 1e-9), "The majority class": np.log(shares + 1e-9)}

    def tune(self, true: np.ndarray, probabilities: np.ndarray) -> list[float]:
        """Each class's best threshold against the rest; or equal ones, if those score higher."""
        from sklearn import metrics

        tuned = _best_thresholds(true[:, None] == np.arange(len(self.labels)), probabilities)
        return max(
            ([0.5] * len(tuned), tuned),
            key=lambda t: metrics.f1_score(true, (probabilities / t).argmax(1), average="macro"),
        )

    def table(self, answers: Arrays) -> Table:
        rows = zip(answers["label"], self.confidence(answers), strict=True)
        return ["label", "probability"], [list(row) for row in rows]

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review:
        true, found = self.targets(examples), list(answers["label"])
        expected, confidence = [self.labels[number] for number in true], self.confidence(answers)
        right = np.sum(true == self.predicted(answers))
        return Review(
            review.mistakes(examples, expected, found, confidence),
            review.by_class(true, self.predicted(answers), self.labels),
            self._confusion(expected, found),
            summary=f"The model labels {review.share(right, len(true), 'rows')} correctly.",
            only_answer=review.only_answer(expected, found),
            confidence=(confidence.mean(), right / len(true)),
        )

    def _confusion(self, expected: Sequence[str], found: Sequence[str]) -> Confusion:
        return review.confusion(expected, found)

    def suspects(self, examples: Sequence[Example], answers: Arrays, second: Arrays) -> Review:
        """Two models seldom err alike, so a `second` opinion clears many rows that are right.

        A row's confidence is the probability of any label but its own.
        """
        true, both = (
            self.targets(examples),
            (answers["probabilities"] + second["probabilities"]) / 2,
        )
        expected, found = ([self.labels[n] for n in ids] for ids in (true, both.argmax(axis=1)))
        return Review(review.mistakes(examples, expected, found, 1 - both[range(len(true)), true]))

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """The log odds of the answer's label. Unlike a probability, they still move near 1."""
        found, label = (
            answers["probabilities"] + _TINY,
            list(self.labels).index(str(answer["label"])),
        )
        return np.log(found[:, label]) - np.log(np.delete(found, label, axis=1).sum(axis=1))

    def confidence(self, answers: Arrays) -> np.ndarray:
        return self.confidence_in(answers["probabilities"]).numpy()

    def is_right(self, true: np.ndarray, probabilities: Any) -> np.ndarray:
        return (self.choose(probabilities).numpy() == true).reshape(len(true), -1).all(axis=1)


class Hierarchical(Single):
    """The classes are whole paths, so every answer is a valid one."""

    @functools.cached_property
    def nodes(self) -> np.ndarray:
        """[levels, C]: where each path is at each level. A short path stays at its end."""
        paths = [list(map(label_names.folded, path.split(self.separator))) for path in self.labels]
        levels = range(1, max(map(len, paths)) + 1)
        starts = ([self.separator.join(path[:depth]) for path in paths] for depth in levels)
        return np.array([np.unique(names, return_inverse=True)[1] for names in starts], np.int32)

    @property
    def sizes(self) -> list[int]:
        return (self.nodes.max(axis=1) + 1).tolist()

    @property
    def metrics(self) -> Sequence[str]:
        return (*super().metrics, *(f"level_{n + 1}_accuracy" for n in range(len(self.nodes))))

    def each_class(self, examples: Sequence[Example]) -> Sequence[Example]:
        return label_names.as_paths(examples, self.separator)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return -ops.sum(self.evidence(logits) * ops.one_hot(targets, len(self.labels)), axis=1)

    def evidence(self, logits: Tensor) -> Tensor:
        """The log probability of each path: at every level, a node competes with its siblings."""
        total, above, start = 0.0, np.zeros_like(self.nodes[0]), 0
        for size, nodes in zip(self.sizes, self.nodes, strict=True):
            level, start = logits[:, start : start + size], start + size
            parents = above[np.unique(nodes, return_index=True)[1]]
            total += native.gather(_log_softmax_within(level, parents), nodes, axis=1)
            above = nodes
        return total

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        from sklearn import metrics

        predicted, scores = self.predicted(answers), super().score(true, answers)
        for name, nodes in zip(self.metrics[len(scores) :], self.nodes, strict=True):
            scores[name] = metrics.accuracy_score(nodes[true], nodes[predicted])
        return scores

    def _confusion(self, expected: Sequence[str], found: Sequence[str]) -> Confusion:
        """Of the first level at which the paths part. Whole paths are too many to read."""
        depth = 1 + int(np.argmax(self.nodes.max(axis=1) > 0))
        true, predicted = (
            [self.separator.join(path.split(self.separator)[:depth]).strip() for path in side]
            for side in (expected, found)
        )
        return review.confusion(true, predicted, f"rows, by level {depth} of their labels")


class Multi(Single):
    """A sigmoid for each label. `accuracy` asks for all of a row's labels to be right."""

    @property
    def metrics(self) -> Sequence[str]:
        return ("macro_f1", "micro_f1", "accuracy")

    def each_class(self, examples: Sequence[Example]) -> Sequence[Example]:
        named = label_names.by_position(examples, self.labels, self.separator)
        return label_names.each_label(named, self.separator)

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        examples = label_names.by_position(examples, self.labels, self.separator)
        rows = [n for n, e in enumerate(examples) for _ in label_names.parts_of(e, self.separator)]
        marks = np.zeros((len(examples), len(self.labels)), np.int32)
        marks[rows, super().targets(examples)] = 1
        return marks

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.binary_crossentropy(ops.cast(targets, "float32"), logits, from_logits=True)

    def evidence(self, logits: Tensor) -> Tensor:
        return logits

    def soft_losses(self, logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
        found, wanted = (ops.stack([ops.zeros_like(v), v], axis=2) for v in (logits, teacher))
        return ops.mean(divergence(found, wanted, temperature), axis=1)

    def decode(self, evidence: tf.Tensor) -> dict[str, tf.Tensor]:
        probabilities = tf.sigmoid(evidence)
        chosen = self.choose(probabilities)
        counts = tf.reduce_sum(tf.cast(chosen, tf.int64), axis=1)
        names = tf.gather(list(self.labels), tf.where(chosen)[:, 1])
        rows = tf.RaggedTensor.from_row_lengths(names, counts, validate=False)
        label = tf.strings.reduce_join(rows, axis=1, separator=self.separator)
        return self._with_names(label, probabilities) | {"chosen": chosen}

    def choose(self, probabilities: tf.Tensor) -> tf.Tensor:
        return probabilities >= tf.constant(self.thresholds or 0.5)

    def confidence_in(self, probabilities: tf.Tensor) -> tf.Tensor:
        each = tf.where(self.choose(probabilities), probabilities, 1 - probabilities)
        return tf.reduce_prod(each, axis=1)

    def surprise(self, evidence: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return native.on_tf_tensors(self.losses)(evidence, targets)

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        """The log odds of all the answer's labels; if it has none, those against the likeliest."""
        found, chosen = answers["probabilities"], answer["chosen"]
        odds = np.log(found + _TINY) - np.log(1 - found + 1e-7)
        return odds[:, chosen].sum(axis=1) if chosen.any() else -odds.max(axis=1)

    def predicted(self, answers: Arrays) -> np.ndarray:
        return answers["chosen"].astype(np.int32)

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        from sklearn import metrics

        micro = metrics.f1_score(true, self.predicted(answers), average="micro")
        return super().score(true, answers) | {"micro_f1": micro}

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        found = self.predicted(answers)
        both, each = (true * found).sum(axis=1), (true + found).sum(axis=1)
        return RowScores("mean F1 of a row", np.where(each, 2 * both / np.maximum(each, 1), 1))

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        from scipy.special import logit

        found = baseline.label_probabilities(known, true, new).clip(1e-9, 1 - 1e-9)
        commonest = np.frombuffer(statistics.mode(row.tobytes() for row in true), true.dtype)[None]
        return {"TF-IDF": logit(found), "The majority class": 2.0 * commonest - 1}

    def tune(self, true: np.ndarray, probabilities: np.ndarray) -> list[float]:
        return _best_thresholds(true, probabilities)

    def table(self, answers: Arrays) -> Table:
        rows = zip(answers["label"], answers["probabilities"], strict=True)
        return ["label", *self.labels], [[label, *values] for label, values in rows]

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review:
        from sklearn import metrics

        true, predicted = self.targets(examples), self.predicted(answers)
        expected, found = self._joined(true), list(answers["label"])
        counts = metrics.multilabel_confusion_matrix(true, predicted).reshape(-1, 4)[:, :0:-1]
        hits, missed, extra = counts.sum(axis=0)
        differs, chances = true != predicted, answers["probabilities"]
        wrong = review.mistakes(
            examples,
            self._with_chances(true, differs, chances),
            self._with_chances(predicted, differs, chances),
            _largest_error(true, differs, chances),
            (np.compress(row, self.labels).tolist() for row in differs),
        )
        whole = review.share(len(true) - len(wrong), len(true), "rows")
        return Review(
            wrong,
            review.by_class(true, predicted, self.labels),
            Confusion(self.labels, ("found", "missed", "wrongly given"), counts, "It counts rows."),
            measure="probability off by",
            summary=f"The model finds {review.share(hits, hits + missed, 'labels')}, and gives "
            f"{extra:,} wrong ones. It gets {whole} wholly right.",
            only_answer=review.only_answer(expected, found, "no label"),
        )

    def suspects(self, examples: Sequence[Example], answers: Arrays, second: Arrays) -> Review:
        both = (answers["probabilities"] + second["probabilities"]) / 2
        true, chosen = self.targets(examples), self.choose(tf.constant(both)).numpy()
        doubt = _largest_error(true, true != chosen, both)
        return Review(review.mistakes(examples, self._joined(true), self._joined(chosen), doubt))

    def _joined(self, marks: np.ndarray) -> list[str]:
        return [self.separator.join(np.compress(row, self.labels)) for row in marks]

    def _with_chances(
        self, marks: np.ndarray, differs: np.ndarray, probabilities: np.ndarray
    ) -> list[str]:
        """Each row's labels. One that was missed or wrongly given has the model's probability."""

        def shown(row: int, number: Any) -> str:
            label, chance = self.labels[number], review.readable(probabilities[row, number])
            return f"{label} ({chance})" if differs[row, number] else label

        rows = ([shown(row, n) for n in np.flatnonzero(own)] for row, own in enumerate(marks))
        return list(map(self.separator.join, rows))


class Regression(Single):
    @property
    def sizes(self) -> list[int]:
        return [1]

    @property
    def metrics(self) -> Sequence[str]:
        return ("pearson", "spearman")

    def targets(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array(label_names.label_values(examples), np.float32)

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return ops.square((logits[:, 0] - targets) / self.deviation)

    def evidence(self, logits: Tensor) -> Tensor:
        return logits

    def soft_losses(self, logits: Tensor, teacher: Tensor, temperature: float) -> Tensor:
        return self.losses(logits, teacher[:, 0])

    def decode(self, evidence: tf.Tensor) -> dict[str, tf.Tensor]:
        return {"score": evidence[:, 0]}

    def score(self, true: np.ndarray, answers: Arrays) -> dict[str, float]:
        return correlations(true, answers["score"])

    def row_scores(self, true: np.ndarray, answers: Arrays) -> RowScores:
        errors = np.abs(answers["score"] - true).astype(float)
        return RowScores("mean absolute error", errors, is_error=True)

    def baselines(self, known: Any, true: np.ndarray, new: Any) -> dict[str, np.ndarray]:
        found = baseline.numbers(known, true, new)[:, None]
        return {"TF-IDF": found, "The median": np.median(true)[None, None]}

    def table(self, answers: Arrays) -> Table:
        return ["score"], [[score] for score in answers["score"]]

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        return answers["score"]

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review:
        true, found = np.array(label_names.label_values(examples)), answers["score"].astype(float)
        rounded = (float(review.readable(value, "")) for value in found)
        rows = zip(examples, true, rounded, np.abs(true - found), strict=True)
        error, low, high, mean = map(
            review.readable, (np.abs(true - found).mean(), true.min(), true.max(), found.mean())
        )
        return Review(
            [Mistake(e, f"{a:.15g}", f"{b:.15g}", off) for e, a, b, off in rows],
            measure="error",
            summary=f"The model is off by {error} on average, over {len(true):,} rows whose "
            f"labels run from {low} to {high}.",
            only_answer=f"about {mean}" if found.std() < 0.1 * true.std() else "",
            points=np.stack([true, found], axis=1),
        )

    def suspects(self, examples: Sequence[Example], answers: Arrays, second: Arrays) -> Review:
        return self.review(examples, answers)


LABEL_TYPES = {kind.__name__.lower(): kind for kind in (Single, Multi, Hierarchical, Regression)}


def class_counts(labels: np.ndarray) -> np.ndarray:
    return labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels)


def correlations(true: Any, found: Any) -> dict[str, float]:
    from scipy import stats

    pearson = stats.pearsonr(true, found)[0] if len(true) > 1 else 0
    scores = {"pearson": pearson, "spearman": stats.spearmanr(true, found)[0]}
    return {name: float(np.nan_to_num(value)) for name, value in scores.items()}


def _largest_error(true: np.ndarray, differs: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each row, how far a probability is from its 0 or 1, among the labels that are wrong."""
    return (np.abs(probabilities - true) * differs).max(axis=1)


def _log_softmax_within(logits: Tensor, groups: np.ndarray) -> Tensor:
    def by_group(reduce: Any, values: Tensor) -> Tensor:
        return native.gather(reduce(values, groups, int(groups.max()) + 1), groups)

    shifted = ops.transpose(logits)
    shifted -= ops.stop_gradient(by_group(ops.segment_max, shifted))
    totals = by_group(ops.segment_sum, ops.exp(shifted))
    return ops.transpose(shifted - ops.log(totals))


def _best_thresholds(marks: np.ndarray, probabilities: np.ndarray) -> list[float]:
    """For each label the threshold of the best F1, halfway to the next lower probability."""
    from sklearn import metrics

    def best(true: np.ndarray, scores: np.ndarray) -> float:
        if not true.any():
            return 0.5
        precision, recall, cuts = metrics.precision_recall_curve(true, scores)
        index = np.argmax((precision * recall / np.maximum(precision + recall, 1e-12))[:-1])
        return max(float(cuts[index] + (cuts[index - 1] if index else 0)) / 2, 1e-9)

    return list(map(best, marks.T, probabilities.T))
