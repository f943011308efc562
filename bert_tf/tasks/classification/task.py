"""A classifier's settings, its windows, and its answers."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.label_types import LABEL_TYPES, Classes, LabelType
from bert_tf.tasks.classification.prompt import Prompt
from bert_tf.tasks.classification.scope import Scope
from bert_tf.tasks.numerics import MASKED_SCORE
from bert_tf.tasks.task import AnswerTable, Arrays, Examples, Task
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Tokens, Window, by_example, cut, join


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    name = "classification"
    head_name = "classifier"
    classifies = True

    labels: Sequence[str]
    label_type: str = "single"
    max_seq_length: int = 128
    takes_pairs: bool | None = None
    metric: str | None = None  # "f1" or "mcc", beside the scores that are always given.
    label_separator: str = ","
    thresholds: Sequence[float] | None = None
    truncation: str = "head"
    window_merge: str = "mean"
    pooling: str = "cls"
    head_dropout: float = 0.1
    prompt: Prompt | None = None
    temperature: float | None = dataclasses.field(default=None, metadata={"since": 2})
    target_precision: float | None = dataclasses.field(default=None, metadata={"since": 2})
    # The confidence from which an answer is sure. None if the target is out of reach.
    sure_from: float | None = dataclasses.field(default=None, metadata={"since": 2})
    # The mean and the standard deviation of a regression's labels, if it learns standard scores.
    label_scale: Sequence[float] | None = dataclasses.field(default=None, metadata={"since": 2})
    scope: Scope | None = dataclasses.field(default=None, metadata={"since": 3})
    # The answer to a text out of scope. It is among `labels` only if the head has learned it too.
    none_label: str | None = dataclasses.field(default=None, metadata={"since": 3})

    def __post_init__(self) -> None:
        for name, part in (("prompt", Prompt), ("scope", Scope)):
            stored = getattr(self, name)
            if isinstance(stored, dict):
                object.__setattr__(self, name, part(**stored))

    @functools.cached_property
    def head_labelling(self) -> LabelType:
        """What `label_type` means for the head's logits."""
        return LABEL_TYPES[self.label_type](self.labels, self.label_separator)

    @functools.cached_property
    def labelling(self) -> LabelType:
        """What it means for the answers, which may have one more label."""
        labels, thresholds = list(self.labels), self.thresholds
        if self.adds_none:
            labels.append(str(self.none_label))
        if thresholds and len(thresholds) < len(labels):  # They were tuned without that label.
            thresholds = [*thresholds, min(thresholds)]
        return LABEL_TYPES[self.label_type](labels, self.label_separator, thresholds)

    @property
    def adds_none(self) -> bool:
        return self.none_label is not None and self.none_label not in self.labels

    @functools.cached_property
    def is_none(self) -> np.ndarray:
        """For each label of the answers."""
        return np.array([label == self.none_label for label in self.labelling.labels])

    @property
    def classes(self) -> Classes:
        """`labelling`, for a task that `has_classes`."""
        assert isinstance(self.labelling, Classes)
        return self.labelling

    @property
    def has_classes(self) -> bool:
        return bool(self.labels)

    @functools.cached_property
    def room(self) -> int:
        """The length that is left beside the prompt."""
        return self.max_seq_length - len(self.prompt or ())

    @property
    def max_input_length(self) -> int | None:
        return None if self.truncation == "sliding" else self.room

    @property
    def lowest_sure(self) -> float:
        return np.inf if self.sure_from is None else self.sure_from

    def classes_of(self, example: Example) -> Sequence[str]:
        if not self.labels:
            return ()
        is_multi = self.label_type == "multi"
        parts = label_names.parts_of(example, self.label_separator if is_multi else None)
        folded = [label_names.folded(part) for part in parts]
        return folded if is_multi else [" ".join(folded)]

    def windows(self, first: Tokens, second: Tokens, vocabulary: Vocabulary) -> list[Window]:
        separators = vocabulary.markers.separators
        parts = cut(first.ids, second.ids, self.room, self.truncation, separators)
        if self.prompt:
            return [join(self.prompt.fill(text, pair), [], vocabulary) for text, pair in parts]
        return [join(text, pair, vocabulary) for text, pair in parts]

    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        return self.answers_from(self.evidence(outputs, windows), self.nearness(outputs, windows))

    def evidence(self, outputs: Arrays, windows: Features) -> np.ndarray:
        """For each example, over all of its windows."""
        return self._merged(self.head_labelling.evidence(outputs["logits"]), windows)

    def nearness(self, outputs: Arrays, windows: Features) -> np.ndarray | None:
        return self._merged(outputs["nearness"], windows) if self.scope else None

    def _merged(self, values: np.ndarray, windows: Features) -> np.ndarray:
        if self.truncation != "sliding":
            return values
        parts = [values[rows] for rows in by_example(windows)]
        if self.window_merge == "max":
            return np.array([part.max(axis=0) for part in parts])
        return np.array([part.mean(axis=0) for part in parts])

    def tempered(self, evidence: np.ndarray) -> np.ndarray:
        """At the model's temperature, and with a column for each label of the answers."""
        if self.temperature:
            evidence = evidence / self.temperature
        if self.adds_none:
            evidence = np.pad(evidence, [(0, 0), (0, 1)], constant_values=MASKED_SCORE)
        return evidence

    def signs(self, evidence: np.ndarray, nearness: np.ndarray) -> np.ndarray:
        """Those of `scope.py`, from the tempered evidence."""
        best = self.classes.log_probabilities(evidence)[:, ~self.is_none].max(axis=1)
        return np.stack([nearness, best], axis=1)

    def with_margin(self, evidence: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """The label for none lies that far behind the best class, and so wins out of scope."""
        best = evidence[:, ~self.is_none].max(axis=1)
        return np.where(self.is_none, (best - margin)[:, None], evidence)

    def answers_from(self, evidence: np.ndarray, nearness: np.ndarray | None = None) -> Arrays:
        evidence = self.tempered(evidence)
        if self.scope and nearness is not None:
            margin = self.scope.margin(self.signs(evidence, nearness))
            answers = self.labelling.decode(self.with_margin(evidence, margin))
            answers["probability"] = self.classes.confidence(answers["probabilities"])
            is_in = answers["label"] != self.none_label if self.none_label else margin >= 0
            answers["in_scope"] = is_in
        else:
            answers = self.labelling.decode(evidence)
        if self.target_precision:
            confidence = self.classes.confidence(answers["probabilities"])
            answers["sure"] = (confidence >= self.lowest_sure) & self.may_be_sure(answers)
        return answers

    def may_be_sure(self, answers: Arrays) -> np.ndarray:
        """Out of scope, a class is only the least wrong. But the label for none may be sure."""
        if "in_scope" in answers and not self.none_label:
            return answers["in_scope"]
        return np.ones(len(answers["label"]), bool)

    def table(self, answers: Arrays) -> AnswerTable:
        columns, rows = self.labelling.table(answers)
        for name in ("sure", "in_scope"):
            if name in answers:
                marked = zip(rows, answers[name], strict=True)
                rows = [[*row, "true" if mark else "false"] for row, mark in marked]
                columns = [*columns, name]
        return AnswerTable(columns, rows)

    def decisions(self, probabilities: np.ndarray) -> tuple[list[str], np.ndarray]:
        labels = self.labelling.labels
        if probabilities.shape[1:] != (len(labels),):  # An old model's signature may differ.
            return super().decisions(probabilities)
        chosen = self.classes.choose(probabilities)
        numbers = (chosen if chosen.ndim == 1 else np.nonzero(chosen)[1]).tolist()
        return [labels[number] for number in numbers], self.classes.confidence(probabilities)

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        return self.labelling.support(answers, answer)
