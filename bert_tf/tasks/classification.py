"""A label, several, or a number, for a text or a pair of texts."""

import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import ClassVar, Self

import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import ClassifierHead, Head, PromptHead
from bert_tf.tasks.label_types import LABEL_TYPES, Single
from bert_tf.tasks.prompt import Prompt
from bert_tf.tasks.review import Review
from bert_tf.tasks.task import Arrays, Table, Tensors
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, cut, example_count, join


@dataclasses.dataclass(frozen=True)
class Classification:
    name: ClassVar[str] = "classification"
    needs_offsets: ClassVar[bool] = False
    labels: Sequence[str]
    label_type: str = "single"
    max_seq_length: int = 128
    takes_pairs: bool | None = None
    metric: str | None = None
    label_separator: str = ","
    thresholds: Sequence[float] | None = None
    truncation: str = "head"
    window_merge: str = "mean"
    pooling: str = "cls"
    head_dropout: float = 0.1
    prompt: Prompt | None = None

    @functools.cached_property
    def kind(self) -> Single:
        kind = LABEL_TYPES[self.label_type]
        return kind(self.labels, self.label_separator, self.thresholds, self.metric)

    @property
    def metrics(self) -> Sequence[str]:
        return self.kind.metrics

    @property
    def room(self) -> int:
        """The length that is left beside the prompt."""
        return self.max_seq_length - len(self.prompt or ())

    @property
    def reach(self) -> int | None:
        return None if self.truncation == "sliding" else self.room

    def build_head(self, encoder: Encoder) -> Head:
        if self.prompt:
            return PromptHead(encoder, self.prompt.word_ids, self.prompt.mask_id)
        size = encoder.config.hidden_size
        return ClassifierHead(size, self.pooling, self.kind.sizes, self.head_dropout)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        text, pair, example = cut(first.ids, second.ids, self.room, self.truncation)
        if self.prompt:
            text, pair = self.prompt.fill(text, pair), pair[:, :0]
        return join(text, pair, vocabulary) | {"example": example}

    def targets(self, examples: Sequence[Example], windows: Features) -> Features:
        """Every window of a text learns the text's label."""
        labels = tf.gather(self.kind.targets(examples), windows["example"])
        return {"label_ids": labels, "label_weights": tf.ones_like(labels, tf.float32)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        return {"label": self.kind.losses(outputs["logits"], batch["label_ids"])}

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> tf.Tensor:
        return self.kind.soft_losses(outputs["logits"], batch["teacher"], temperature)

    def evidence(self, outputs: Tensors, windows: Features) -> tf.Tensor:
        """For each example, over all of its windows."""
        evidence = self.kind.evidence(outputs["logits"])
        if self.truncation != "sliding":
            return evidence
        merge = {"mean": tf.math.unsorted_segment_mean, "max": tf.math.unsorted_segment_max}
        return merge[self.window_merge](evidence, windows["example"], example_count(windows))

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        return self.kind.decode(self.evidence(outputs, windows))

    def score(self, examples: Sequence[Example], answers: Arrays) -> dict[str, float]:
        with warnings.catch_warnings(action="ignore"):  # They warn of classes never predicted.
            return self.kind.score(self.kind.targets(examples), answers)

    def tuned(self, examples: Sequence[Example], answers: Arrays) -> Self:
        """The same task, with the thresholds that suit these examples best."""
        thresholds = self.kind.tune(self.kind.targets(examples), answers["probabilities"])
        return dataclasses.replace(self, thresholds=thresholds)

    def table(self, answers: Arrays) -> Table:
        return self.kind.table(answers)

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review:
        return self.kind.review(examples, answers)
