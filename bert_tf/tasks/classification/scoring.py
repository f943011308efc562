"""Scores a classifier, sets it beside simple baselines, and calibrates it."""

import dataclasses
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example
from bert_tf.tasks import baseline
from bert_tf.tasks.classification import calibration as fitting
from bert_tf.tasks.classification.label_scores import LABEL_SCORES
from bert_tf.tasks.classification.scope import REJECTED, Scope
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.review import Review, RowScores
from bert_tf.tasks.scoring import Calibration, Scoring
from bert_tf.tasks.task import Answered, Arrays, Examples
from bert_tf.text.windows import Features

_MAX_BASELINE_LABELS = 1000  # Beyond, their probabilities take more memory than the model.


class ClassificationScoring(Scoring[Classification]):
    def __init__(self, task: Classification) -> None:
        super().__init__(task)
        self._of_type = LABEL_SCORES[task.label_type](task.labelling, task.metric)

    @property
    def metrics(self) -> Sequence[str]:
        return self._of_type.metrics

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        task = self.task
        true = task.labelling.targets(examples)
        with warnings.catch_warnings(action="ignore"):  # They warn of classes never predicted.
            scores = self._of_type.score(true, answers)
        if task.temperature:
            confidence = task.classes.confidence(answers["probabilities"])
            is_right = task.classes.is_right(true, answers["probabilities"])
            scores["calibration_error"] = fitting.expected_error(confidence, is_right)
        if "in_scope" in answers:
            scores |= _scope_scores(task, true, ~answers["in_scope"])
        if "sure" in answers:
            is_sure = answers["sure"]
            scores["sure_share"] = is_sure.mean()
            if is_sure.any():
                is_right = task.classes.is_right(true, answers["probabilities"])
                scores["sure_precision"] = is_right[is_sure].mean()
        return scores

    def review(self, examples: Examples, answers: Arrays) -> Review:
        return self._of_type.review(examples, answers)

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        return self._of_type.row_scores(self.task.labelling.targets(examples), answers)

    def baselines(self, train: Examples, examples: Examples) -> dict[str, Arrays]:
        if len(self.task.labels) > _MAX_BASELINE_LABELS:
            return {}
        labelling = dataclasses.replace(self.task.labelling, thresholds=None)
        train = baseline.sample(train)
        known, new = baseline.features(train, examples)
        answers: dict[str, Arrays] = {}
        for name, evidence in self._of_type.baselines(known, labelling.targets(train), new).items():
            rows = np.broadcast_to(evidence, (len(examples), evidence.shape[1]))
            answers[name] = labelling.decode(rows.astype(np.float32))
        return answers

    def suspects(
        self, examples: Examples, answers: Arrays, baselines: Mapping[str, Arrays]
    ) -> Review:
        return self._of_type.suspects(examples, answers, baselines.get("TF-IDF", answers))

    def class_counts(self, windows: Features) -> dict[str, int]:
        if not self.task.has_classes:
            return {}
        firsts = np.unique(windows["example"], return_index=True)[1]
        labels = windows["label_ids"][firsts]
        counts = labels.sum(axis=0) if labels.ndim == 2 else np.bincount(labels)
        return dict(zip(self.task.labels, counts.tolist(), strict=False))

    def with_labels(self, labels: Sequence[str], answers: Arrays) -> tuple[Classification, Arrays]:
        task = self.task
        own = task.labelling.labels
        more = [label for label in labels if label_names.spelled_as(own, label) not in own]
        if not (own and more):
            return task, answers
        thresholds = task.labelling.thresholds
        wider = dataclasses.replace(
            task, labels=[*own, *more], thresholds=thresholds and [*thresholds, *[1.0] * len(more)]
        )
        by_label = answers.keys() & {"probabilities", "chosen"}
        padded = {name: np.pad(answers[name], [(0, 0), (0, len(more))]) for name in by_label}
        return wider, {**answers, **padded}

    def knows(self, examples: Examples) -> np.ndarray:
        task = self.task
        own = {name for label in task.labelling.labels for name in task.classes_of(_row(label))}
        return np.array([own.issuperset(task.classes_of(example)) for example in examples])

    def calibrated(self, held_out: Sequence[Answered], calibration: Calibration) -> Classification:
        """Each setting rests on those before it, so one that is there is fitted again with them."""
        task, classes = self.task, self.task.classes
        evidence = np.concatenate([task.evidence(part.outputs, part.windows) for part in held_out])
        true = np.concatenate([classes.targets(part.examples) for part in held_out])
        in_head = ~task.is_none[true] if task.adds_none else slice(None)

        def loss(temperature: float) -> float:
            losses = classes.cross_entropy(evidence[in_head] / temperature, true[in_head])
            return losses.sum(dtype=float)

        if calibration.calibrate:
            task = dataclasses.replace(task, temperature=fitting.temperature(loss))
        nearness = None
        if task.scope:
            parts: list[Any] = [task.nearness(part.outputs, part.windows) for part in held_out]
            nearness = np.concatenate(parts)
            if calibration.calibrate or calibration.find_scope:
                task = _with_cut(task, task.scope, evidence, nearness, true)
        probabilities = task.answers_from(evidence, nearness)["probabilities"]
        if calibration.tune_thresholds or (calibration.calibrate and task.thresholds):
            task = dataclasses.replace(task, thresholds=fitting.thresholds(true, probabilities))
        target = calibration.target_precision or task.target_precision
        if target:
            counts = task.may_be_sure(task.answers_from(evidence, nearness))
            confidence = task.classes.confidence(probabilities)[counts]
            is_right = task.classes.is_right(true, probabilities)[counts]
            sure_from = fitting.lowest_sure(confidence, is_right, target)
            task = dataclasses.replace(task, target_precision=target, sure_from=sure_from)
        return task

    def calibrated_like(
        self, earlier: Mapping[str, Any], calibration: Calibration
    ) -> Classification | None:
        task = self.task
        needs = {
            "temperature": calibration.calibrate,
            "thresholds": calibration.tune_thresholds,
            "scope": calibration.find_scope,
        }
        shared = set(earlier.get("labels", ())) & set(task.labels)
        if (
            2 * len(shared) < len(task.labels)
            or earlier.get("label_type") != task.label_type
            or any(needs[name] and not earlier.get(name) for name in needs)
            or calibration.target_precision not in (None, earlier.get("target_precision"))
        ):
            return None
        old = Classification.of(earlier)
        by_label = dict(zip(old.labelling.labels, old.thresholds or (), strict=False))
        thresholds = [by_label.get(label, 0.5) for label in task.labelling.labels]
        scope = task.scope
        if scope and old.scope:
            scope = dataclasses.replace(scope, weights=old.scope.weights, bias=old.scope.bias)
        return dataclasses.replace(
            task,
            temperature=old.temperature,
            thresholds=thresholds if by_label else None,
            target_precision=old.target_precision,
            sure_from=old.sure_from,
            scope=scope,
        )

    def rests_on_calibration(self, metric: str) -> bool:
        """A temperature changes no label, but thresholds and a label for no class do."""
        if metric in self.metrics:
            return bool(self.task.thresholds or self.task.none_label)
        return metric != "loss"

    def calibration_notes(self) -> list[str]:
        task = self.task
        notes = []
        if task.temperature:
            notes.append(
                f"A temperature of {task.temperature:.2f} was fitted to the probabilities."
            )
        if task.thresholds:
            notes.append(
                f"Tuning gave each label a threshold, from {min(task.thresholds):.3f} to "
                f"{max(task.thresholds):.3f}."
            )
        if task.target_precision and task.sure_from is None:
            notes.append(
                f"A precision of {task.target_precision} is out of reach on the held-out rows, so "
                "no answer is sure. Lower --target_precision, or hold out more rows."
            )
        elif task.target_precision:
            notes.append(
                f"For a precision of {task.target_precision}, an answer is sure from a probability "
                f"of {task.sure_from:.3f}."
            )
        if task.scope and task.none_label:
            notes.append(
                f"A text that is like no class gets the label “{task.none_label}”. none_rejected "
                "is the share of such texts that get it, and valid_rejected that of the others."
            )
        elif task.scope:
            notes.append(
                f"in_scope is false for a text that is like no class, and for about {REJECTED:.0%} "
                "of the others. valid_rejected is that share here."
            )
        return notes


def _row(label: str) -> Example:
    return Example("", label=label)


def _are_none(task: Classification, true: np.ndarray) -> np.ndarray:
    """For each row, whether it belongs to no class."""
    return task.is_none[true] if task.none_label else np.zeros(len(true), bool)


def _with_cut(
    task: Classification, scope: Scope, evidence: np.ndarray, nearness: np.ndarray, true: np.ndarray
) -> Classification:
    evidence = task.tempered(evidence)
    signs = task.signs(evidence, nearness)
    is_none = _are_none(task, true)

    def loss(scope: Scope) -> float:
        cut = task.with_margin(evidence, scope.margin(signs))
        return task.classes.cross_entropy(cut, true).sum(dtype=float)

    if not is_none.all():
        scope = scope.cut_below(signs[~is_none])
        scope = scope.fitted(signs, loss) if is_none.any() else scope
    return dataclasses.replace(task, scope=scope)


def _scope_scores(task: Classification, true: np.ndarray, is_out: np.ndarray) -> dict[str, float]:
    """The shares that are out of scope: of the rows that have a class, and of those with none."""
    is_none = _are_none(task, true)
    groups = {"valid_rejected": is_out[~is_none], "none_rejected": is_out[is_none]}
    return {name: float(marks.mean()) for name, marks in groups.items() if len(marks)}
