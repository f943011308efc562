"""The pooling head, and the losses that train its vectors.

Axes: B rows of a batch, K texts in each, C candidates, H the size of a vector.
"""

import abc
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import EmbeddingHead, Head, LayersHead
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.tasks.embedding.relations import Relations
from bert_tf.tasks.embedding.task import Embedding, Layers, Ranking, ScoredPairs, Similarity
from bert_tf.tasks.learning import Learning
from bert_tf.tasks.objective import Tensors
from bert_tf.tasks.task import Answered, Arrays, Examples
from bert_tf.text.windows import Features, select

T = TypeVar("T", bound=Embedding)

SCALE = 20.0  # Turns cosines into logits.
_LOSS_ROWS = 32  # The dev loss depends on the number of negatives, so its batches have one size.


class EmbeddingLearning(Learning[T]):
    """Only the head. Its subclasses train it."""

    def build_head(self, encoder: Encoder) -> Head:
        task = self.task
        if isinstance(task, Layers):
            return LayersHead(task.layers, task.max_seq_length)
        pooling = "first" if task.pooling == "cls" else task.pooling
        return EmbeddingHead(encoder.config.hidden_size, pooling, task.dense)

    def targets(self, examples: Examples, windows: Features) -> Features:
        return {}  # They belong to rows of several texts, which `training_rows` lays out.

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        raise TypeError("Vectors have a loss only as a Similarity, which has rows to compare.")

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        raise UserError("An embedder does not learn from a teacher. Drop --teacher.")


class SimilarityLearning(EmbeddingLearning[T]):
    epochs_count_examples = True

    def training_rows(
        self,
        examples: Examples,
        windows: Features,
        seed: int,
        hard_negatives: int,
        initial_answers: Callable[[], Arrays],
    ) -> tuple[Features, int]:
        relations = Relations(examples)
        rows = relations.with_partners(seed)
        if hard_negatives:
            rows = np.column_stack([rows, self._mined(relations, hard_negatives, initial_answers)])
        labels = self._labels_by_window(examples, relations, rows)
        return select(windows, rows.ravel()) | labels, rows.shape[1]

    def _mined(
        self, relations: Relations, count: int, initial_answers: Callable[[], Arrays]
    ) -> np.ndarray:
        return relations.hard_negatives(initial_answers()["embedding"], count)

    @abc.abstractmethod
    def _labels(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        """What the loss needs of each row."""

    def _labels_by_window(
        self, examples: Examples, relations: Relations, rows: np.ndarray
    ) -> Features:
        labels = {**self._labels(examples, relations, rows)}
        labels["label_weights"] = np.ones(len(rows), np.float32)
        return {name: np.repeat(value, rows.shape[1], axis=0) for name, value in labels.items()}

    def _unit_vectors(self, outputs: Tensors, width: int) -> Tensor:
        """[B, K, H]."""
        vectors = outputs["pooled"][:, : self.task.dimensions]
        vectors *= ops.rsqrt(ops.maximum(ops.sum(vectors**2, axis=1, keepdims=True), 1e-12))
        return ops.reshape(vectors, [-1, width, vectors.shape[1]])

    def mean_losses(self, answered: Answered, batch_size: int) -> dict[str, float]:
        relations = Relations(answered.examples)
        rows = relations.with_partners(0)
        labels = self._labels_by_window(answered.examples, relations, rows)
        order = np.random.default_rng(0).permutation(np.arange(rows.size).reshape(rows.shape))
        losses = []
        for start in range(0, len(rows), _LOSS_ROWS):
            part = order[start : start + _LOSS_ROWS].ravel()
            outputs = {"pooled": answered.outputs["pooled"][rows.ravel()[part]]}
            losses.append(self.losses_in_numpy(outputs, select(labels, part)))
        loss = float(np.concatenate(losses).mean())
        return {"eval_loss": loss, "loss": loss}


class RankingLearning(SimilarityLearning[Ranking]):
    spans_batch = True

    def targets(self, examples: Examples, windows: Features) -> Features:
        if not Relations(examples).answer_counts.any():
            raise UserError(
                f"{examples[0].file}: no two held-out texts have the same class, so none can find "
                "another. Hold out more rows."
            )
        return {}

    def _labels(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        if not relations.has_classes:
            return {"label_ids": rows}
        classes = np.zeros(len(relations.texts), np.int32)
        classes[rows[:, 0]] = relations.groups
        classes = classes[rows]
        classes[:, :2] = relations.groups[:, None]  # A text may have come with several.
        return {"label_ids": rows, "label_classes": classes}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        width = batch["label_ids"].shape[1]
        vectors = self._unit_vectors(outputs, width)
        candidates = ops.reshape(vectors[:, 1:], [-1, vectors.shape[2]])
        logits = SCALE * ops.matmul(vectors[:, 0], ops.transpose(candidates))  # [B, C]
        keys = [batch[name][::width] for name in ("label_ids", "label_classes") if name in batch]
        wrong = ops.where(_belongs(keys), MASKED_SCORE, logits)
        right = SCALE * ops.sum(vectors[:, 0] * vectors[:, 1], axis=1, keepdims=True)
        losses = -ops.log_softmax(ops.concatenate([right, wrong], axis=1))[:, :1]
        return {"label": ops.reshape(ops.tile(losses, [1, width]), [-1])}


class ScoredPairsLearning(SimilarityLearning[ScoredPairs]):
    def _mined(
        self, relations: Relations, count: int, initial_answers: Callable[[], Arrays]
    ) -> np.ndarray:
        raise UserError("Scored pairs have no negatives to mine. Drop --hard_negatives.")

    def _labels(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        return {"label_ids": self.task.wanted_cosines(examples)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        vectors = self._unit_vectors(outputs, 2)
        cosines = ops.sum(vectors[:, 0] * vectors[:, 1], axis=1, keepdims=True)
        return {"label": (ops.reshape(ops.tile(cosines, [1, 2]), [-1]) - batch["label_ids"]) ** 2}


def similarity_learning(task: Similarity) -> Learning:
    if isinstance(task, ScoredPairs):
        return ScoredPairsLearning(task)
    assert isinstance(task, Ranking)
    return RankingLearning(task)


def _belongs(keys: Sequence[Tensor]) -> Tensor:
    """[B, C]: whether a candidate is from a row that shares a text or a class with this row.

    Each of `keys` is [B, K], and numbers the rows' texts or their classes.
    """

    def holds(key: Tensor, others: Tensor) -> Tensor:
        """[B, len(others)]: whether they are among the first two of each row."""
        return ops.any(ops.equal(key[:, :2, None], ops.reshape(others, [1, 1, -1])), axis=1)

    shares = sum(ops.cast(holds(key, key[:, n]), "float32") for key in keys for n in (0, 1))
    is_from = sum(ops.cast(holds(key, key[:, 1:]), "float32") for key in keys)
    return ops.matmul(shares, is_from) > 0
