"""A classifier's head and losses."""

from typing import Any, TypeVar

import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.custom_head import CustomHead
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import ClassifierHead, Head, PromptHead
from bert_tf.tasks.classification.custom_head import CustomClassification, showing_their_line
from bert_tf.tasks.classification.label_types import Hierarchical, LabelType, Single
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.learning import Learning, RunModel, divergence
from bert_tf.tasks.objective import Tensors
from bert_tf.tasks.task import Examples
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Features

T = TypeVar("T", bound=Classification)


class ClassificationLearning(Learning[T]):
    def build_head(self, encoder: Encoder) -> Head:
        task = self.task
        if task.prompt:
            return PromptHead(encoder, task.prompt.word_ids, task.prompt.mask_id)
        size, levels = encoder.config.hidden_size, task.head_labelling.sizes
        centres = task.scope.vectors if task.scope else None
        return ClassifierHead(
            size, task.pooling, levels, task.head_dropout, task.label_scale, centres
        )

    def targets(self, examples: Examples, windows: Features) -> Features:
        """Every window of a text learns the text's label, if the head has it."""
        task = self.task
        labels = task.labelling.targets(examples)[windows["example"]]
        weights = np.ones(labels.shape, np.float32)
        if task.adds_none:
            weights[task.is_none[labels]] = 0
            labels = np.where(weights, labels, 0)
        return {"label_ids": labels, "label_weights": weights}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        logits, targets = outputs["logits"], batch["label_ids"]
        match self.task.label_type:
            case "single":
                loss = native.cross_entropy(targets, logits)
            case "hierarchical":
                is_target = ops.one_hot(targets, len(self.task.labels))
                loss = -ops.sum(evidence(self.task.head_labelling, logits) * is_target, axis=1)
            case "multi":
                marks = ops.cast(targets, "float32")
                loss = ops.binary_crossentropy(marks, logits, from_logits=True)
            case _:
                loss = self._squared_error(logits, targets)
        return {"label": loss}

    def _squared_error(self, logits: Tensor, targets: Tensor) -> Tensor:
        """In standard deviations, if the labels are scaled."""
        deviation = self.task.label_scale[1] if self.task.label_scale else 1.0
        return ops.square((logits[:, 0] - targets) / deviation)

    def soft_targets(
        self, run: RunModel, tokenizer: Tokenizer, examples: Examples, windows: Features
    ) -> np.ndarray:
        teachers_windows = encode(self.task, tokenizer, examples)
        return self.task.evidence(run(teachers_windows), teachers_windows)[windows["example"]]

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        logits, teacher = outputs["logits"], batch["teacher"]
        if self.task.label_type == "regression":
            return self._squared_error(logits, teacher[:, 0])
        if self.task.label_type == "multi":
            losses = divergence(_no_and_yes(logits), _no_and_yes(teacher), temperature)
            return ops.mean(losses, axis=1)
        return divergence(evidence(self.task.head_labelling, logits), teacher, temperature)


class CustomLearning(ClassificationLearning[CustomClassification]):
    def build_head(self, encoder: Encoder) -> Head:
        task = self.task
        (outputs,) = task.labelling.sizes
        shape = [2, outputs] if task.label_type == "multi" else [2]
        sample_labels = ops.zeros(shape, "int32" if task.labels else "float32")
        with showing_their_line(task.code.path):
            return CustomHead(
                task.code.layer_type,
                encoder.config.hidden_size,
                outputs,
                len(task.number_columns),
                task.head_dropout,
                sample_labels,
            )

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        if "losses" in outputs:  # The layer has a loss of its own.
            return {"label": outputs["losses"]}
        return super().losses(outputs, batch)


def evidence(labelling: LabelType, logits: Tensor) -> Tensor:
    """`LabelType.evidence` in ops, which have a gradient."""
    if isinstance(labelling, Hierarchical):
        total = 0.0
        for level in labelling.levels:
            scores = _log_softmax_within(logits[:, level.logits], level.parents)
            total += native.gather(scores, level.nodes, axis=1)
        return total
    return ops.log_softmax(logits) if isinstance(labelling, Single) else logits


def _log_softmax_within(logits: Tensor, groups: np.ndarray) -> Tensor:
    def by_group(reduce: Any, values: Tensor) -> Tensor:
        return native.gather(reduce(values, groups, int(groups.max()) + 1), groups)

    shifted = ops.transpose(logits)
    shifted -= ops.stop_gradient(by_group(ops.segment_max, shifted))
    totals = by_group(ops.segment_sum, ops.exp(shifted))
    return ops.transpose(shifted - ops.log(totals))


def _no_and_yes(logits: Tensor) -> Tensor:
    """A sigmoid's logit, as those of a softmax over two classes."""
    return ops.stack([ops.zeros_like(logits), logits], axis=2)
