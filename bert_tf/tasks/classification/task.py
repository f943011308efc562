"""A classifier's settings, its windows, and its answers."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.label_types import LABEL_TYPES, Classes, LabelType
from bert_tf.tasks.classification.prompt import Prompt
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

    def __post_init__(self) -> None:
        if isinstance(self.prompt, dict):  # As it was stored.
            object.__setattr__(self, "prompt", Prompt(**self.prompt))

    @functools.cached_property
    def labelling(self) -> LabelType:
        """What `label_type` means for these labels."""
        return LABEL_TYPES[self.label_type](self.labels, self.label_separator, self.thresholds)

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
        return self.answers_from(self.evidence(outputs, windows))

    def evidence(self, outputs: Arrays, windows: Features) -> np.ndarray:
        """For each example, over all of its windows."""
        evidence = self.labelling.evidence(outputs["logits"])
        if self.truncation != "sliding":
            return evidence
        parts = [evidence[rows] for rows in by_example(windows)]
        if self.window_merge == "max":
            return np.array([part.max(axis=0) for part in parts])
        return np.array([part.mean(axis=0) for part in parts])

    def answers_from(self, evidence: np.ndarray) -> Arrays:
        answers = self.labelling.decode(
            evidence / self.temperature if self.temperature else evidence
        )
        if self.target_precision:
            answers["sure"] = self.classes.confidence(answers["probabilities"]) >= self.lowest_sure
        return answers

    def table(self, answers: Arrays) -> AnswerTable:
        table = self.labelling.table(answers)
        if "sure" not in answers:
            return table
        marked = zip(table.rows, answers["sure"], strict=True)
        rows = [[*row, "true" if is_sure else "false"] for row, is_sure in marked]
        return AnswerTable([*table.columns, "sure"], rows)

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        return self.labelling.support(answers, answer)
