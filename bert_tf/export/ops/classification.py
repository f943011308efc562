"""A classifier's windows and answers in ops."""

import numpy as np
import tensorflow as tf

from bert_tf.export.ops.task_ops import TaskOps, Tensors
from bert_tf.export.ops.windows import (
    TokenTensors,
    WindowTensors,
    cut,
    example_count,
    join,
    repeated,
)
from bert_tf.tasks.classification.learning import evidence
from bert_tf.tasks.classification.prompt import PAIR, TEXT, Prompt
from bert_tf.tasks.classification.scope import Scope
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.numerics import MASKED_SCORE
from bert_tf.text.vocabulary import Vocabulary

_MERGES = {"mean": tf.math.unsorted_segment_mean, "max": tf.math.unsorted_segment_max}


class ClassificationOps(TaskOps[Classification]):
    def windows(
        self, first: TokenTensors, second: TokenTensors, vocabulary: Vocabulary
    ) -> WindowTensors:
        task, separators = self.task, vocabulary.markers.separators
        text, pair, example = cut(first.ids, second.ids, task.room, task.truncation, separators)
        if task.prompt:
            text, pair = _filled(task.prompt, text, pair), pair[:, :0]
        return join(text, pair, vocabulary) | {"example": example}

    def decode(self, outputs: Tensors, windows: WindowTensors) -> dict[str, tf.Tensor]:
        task = self.task
        scores = self._merged(evidence(task.head_labelling, outputs["logits"]), windows)
        if task.temperature:
            scores /= task.temperature
        if not task.has_classes:
            return {"score": scores[:, 0]}
        if task.adds_none:
            scores = tf.pad(scores, [[0, 0], [0, 1]], constant_values=MASKED_SCORE)
        if task.scope:
            margin = self._margin(task.scope, scores, self._merged(outputs["nearness"], windows))
            scores = tf.where(task.is_none, (self._best(scores) - margin)[:, None], scores)
        choose = self._several if task.label_type == "multi" else self._one
        answers, confidence = choose(scores)
        # Each row names all the classes, since a server splits its outputs by rows.
        answers["labels"] = tf.tile([list(task.labelling.labels)], [tf.shape(scores)[0], 1])
        if task.scope:
            answers["probability"] = confidence
            is_in = answers["label"] != task.none_label if task.none_label else margin >= 0
            answers["in_scope"] = is_in
        if task.target_precision:
            answers["sure"] = confidence >= task.lowest_sure
            if task.scope and not task.none_label:
                answers["sure"] &= answers["in_scope"]
        return answers

    def _merged(self, values: tf.Tensor, windows: WindowTensors) -> tf.Tensor:
        if self.task.truncation != "sliding":
            return values
        return _MERGES[self.task.window_merge](values, windows["example"], example_count(windows))

    def _best(self, scores: tf.Tensor) -> tf.Tensor:
        """Of the classes, without the label for none."""
        return tf.reduce_max(tf.gather(scores, np.flatnonzero(~self.task.is_none), axis=1), axis=1)

    def _margin(self, scope: Scope, scores: tf.Tensor, nearness: tf.Tensor) -> tf.Tensor:
        to_logs = tf.math.log_sigmoid if self.task.label_type == "multi" else tf.nn.log_softmax
        first, second = scope.weights
        return first * nearness + second * self._best(to_logs(scores)) + scope.bias

    def _one(self, scores: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        probabilities = tf.nn.softmax(scores)
        thresholds = self.task.labelling.thresholds
        chosen = tf.argmax(
            probabilities / tf.constant(thresholds) if thresholds else probabilities, 1
        )
        label = tf.gather(list(self.task.labelling.labels), chosen)
        confidence = tf.gather(probabilities, chosen, batch_dims=1)
        return {"label": label, "probabilities": probabilities}, confidence

    def _several(self, scores: tf.Tensor) -> tuple[dict[str, tf.Tensor], tf.Tensor]:
        probabilities = tf.sigmoid(scores)
        chosen = probabilities >= tf.constant(self.task.thresholds or 0.5)
        counts = tf.reduce_sum(tf.cast(chosen, tf.int64), axis=1)
        names = tf.gather(list(self.task.labels), tf.where(chosen)[:, 1])
        rows = tf.RaggedTensor.from_row_lengths(names, counts, validate=False)
        label = tf.strings.reduce_join(rows, axis=1, separator=self.task.label_separator)
        confidence = tf.reduce_prod(tf.where(chosen, probabilities, 1 - probabilities), axis=1)
        return {"label": label, "probabilities": probabilities, "chosen": chosen}, confidence

    def decode_ids(self, outputs: Tensors, mask: tf.Tensor) -> dict[str, tf.Tensor]:
        found = super().decode_ids(outputs, mask)
        if self.task.has_classes and self.task.label_type != "multi":
            is_chosen = tf.cast(found["labels"] == found["label"][:, None], tf.int32)
            found["label_ids"] = tf.argmax(is_chosen, axis=1)
            found["log_probabilities"] = tf.nn.log_softmax(found["logits"])
        return found


def _filled(prompt: Prompt, first: tf.RaggedTensor, second: tf.RaggedTensor) -> tf.RaggedTensor:
    texts = {TEXT: first, PAIR: second}
    once = tf.ones_like(first.row_lengths())
    parts = [
        texts[part] if isinstance(part, str) else repeated(list(part), once)
        for part in prompt.parts
    ]
    return tf.concat(parts, axis=1)
