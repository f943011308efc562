"""One label, or one number, for a text or a pair of texts."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.data.labels import label_ids, label_values
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import ClassifierHead
from bert_tf.tasks.task import Arrays, Tensors
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, truncate


@dataclasses.dataclass(frozen=True)
class Classification:
    name: ClassVar[str] = "classification"
    labels: Sequence[str]
    label_type: str = "single"
    max_seq_length: int = 128
    takes_pairs: bool | None = None
    metric: str | None = None  # "f1" or "mcc", beside the scores that are always given.

    @property
    def is_regression(self) -> bool:
        return self.label_type == "regression"

    @property
    def outputs(self) -> int:
        return 1 if self.is_regression else len(self.labels)

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **dataclasses.asdict(self), "labels": list(self.labels)}

    def build_head(self, encoder: Encoder) -> ClassifierHead:
        return ClassifierHead(encoder.config.hidden_size, self.outputs)

    def windows(
        self, first: tf.RaggedTensor, second: tf.RaggedTensor, vocabulary: Vocabulary
    ) -> Features:
        return truncate(first, second, self.max_seq_length, vocabulary)

    def targets(self, examples: Sequence[Example], windows: Features) -> Features:
        labels = label_values(examples) if self.is_regression else label_ids(examples, self.labels)
        labels = tf.gather(tf.constant(labels), windows["example"])
        return {"label_ids": labels, "label_weights": tf.ones_like(labels, tf.float32)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        logits, labels = outputs["logits"], batch["label_ids"]
        if self.is_regression:
            return {"label": tf.square(logits[:, 0] - labels)}
        return {"label": tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)}

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        logits = outputs["logits"]
        if self.is_regression:
            return {"score": logits[:, 0]}
        names = tf.constant(list(self.labels))
        return {
            "label": tf.gather(names, tf.argmax(logits, axis=1)),
            "probabilities": tf.nn.softmax(logits),
            "labels": tf.tile(names[None], [tf.shape(logits)[0], 1]),  # Servers split by rows.
        }

    def score(self, examples: Sequence[Example], answers: Arrays) -> dict[str, float]:
        from scipy import stats
        from sklearn import metrics

        with warnings.catch_warnings(action="ignore"):  # They warn of classes never predicted.
            if self.is_regression:
                pair = label_values(examples), answers["score"]
                pearson = stats.pearsonr(*pair)[0] if len(examples) > 1 else 0
                scores = {"pearson": pearson, "spearman": stats.spearmanr(*pair)[0]}
                return {name: np.nan_to_num(value) for name, value in scores.items()}
            true, predicted = label_ids(examples, self.labels), answers["probabilities"].argmax(1)
            scores = {
                "accuracy": metrics.accuracy_score(true, predicted),
                "macro_f1": metrics.f1_score(true, predicted, average="macro"),
            }
            if self.metric:
                scorer = {"f1": metrics.f1_score, "mcc": metrics.matthews_corrcoef}[self.metric]
                scores[self.metric] = scorer(true, predicted)
            return scores

    def table(self, answers: Arrays) -> tuple[list[str], list[list[Any]]]:
        if self.is_regression:
            return ["score"], [[score] for score in answers["score"]]
        rows = zip(answers["label"], answers["probabilities"].max(axis=1), strict=True)
        return ["label", "probability"], [list(row) for row in rows]
