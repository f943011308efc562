"""Trains the vectors of `Embedding`. The model is stored as one, so it opens wherever those do.

Axes: B rows of a batch, K texts in each, C candidates, H the size of a vector.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.checkpoints.huggingface.sentence_models import as_encoder
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.errors import UserError
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.outputs import Folder
from bert_tf.readers.example import Example
from bert_tf.readers.labels import label_values, means_unlabelled
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.pairs import ClassNumber, kind_of, read_pairs
from bert_tf.tasks import retrieval
from bert_tf.tasks.embedding import MOST_UNKNOWN, Embedding
from bert_tf.tasks.label_types import correlations
from bert_tf.tasks.related import Relations
from bert_tf.tasks.resolving import choose_length
from bert_tf.tasks.review import Mistake, Review, RowScores, share
from bert_tf.tasks.task import Answered, Arrays, Examples, Given, Task, Tensors
from bert_tf.text.languages import require_readable
from bert_tf.text.windows import Features

SCALE = 20.0  # Turns cosines into logits.
_LOSS_ROWS = 32  # The dev loss depends on the number of negatives, so its batches have one size.


@dataclasses.dataclass(frozen=True)
class Similarity(Embedding, Task):
    """Its windows and its answers are those of the examples' different texts."""

    epochs_count_examples = answers_untrained = True

    @classmethod
    def read(
        cls, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        return {split: read_pairs(split, files, table, given.get("negative_columns") or ())}

    @classmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Any:
        stored, rows = as_encoder(weights.metadata).settings_of(cls.name), train or unseen
        task_type = Scoring if kind_of(rows[0]) == "scored pairs" else Ranking
        lengths = given.get("max_seq_length"), stored.get("max_seq_length")
        given = {"normalize": stored.get("normalize", True), **given}
        given["max_seq_length"] = choose_length(weights, *lengths, train and Relations(train).texts)
        if train and not stored:  # Whatever head the model has is left behind.
            given.setdefault("pooling", "mean")
        task_type.check_learnable(train)
        texts = (text for example in rows for text in (example.text, example.pair or ""))
        require_readable(weights.require_tokenizer(), texts, rows[0].file, MOST_UNKNOWN)
        kept = None if train else stored.get("score_range")
        given["score_range"] = task_type.choose_range(rows, given.get("score_range"), kept)
        return task_type(**vars(Embedding.resolve(weights, given)))

    @classmethod
    def choose_range(cls, rows: Examples, given: Any, stored: Any) -> Sequence[float] | None:
        if given:
            raise UserError(f"{rows[0].file} has {kind_of(rows[0])}. Drop --score_range.")
        return None

    @classmethod
    @abc.abstractmethod
    def check_learnable(cls, train: Examples) -> None: ...

    @classmethod
    def has_head_in(cls, weights: SavedWeights, given: Given) -> bool:
        return True  # Pooling has no weights.

    def record(self) -> TaskRecord:
        return Embedding(**vars(self)).record()

    def inputs(self, examples: Examples) -> Examples:
        if (kind := kind_of(examples[0]) == "scored pairs") != isinstance(self, Scoring):
            raise UserError(
                f"{examples[0].file} has {kind_of(examples[0])}, but the training rows have "
                f"{'no scores' if kind else 'scores'}. Give both files the same columns."
            )
        return Relations(examples).texts

    def targets(self, examples: Examples, windows: Features) -> Features:
        return {}  # They belong to rows, which `training_rows` lays out.

    def training_rows(
        self,
        examples: Examples,
        windows: Features,
        seed: int,
        hard_negatives: int,
        start: Callable[[], Arrays],
    ) -> tuple[Features, int]:
        relations = Relations(examples)
        rows = relations.with_partners(seed)
        if hard_negatives:
            mined = relations.hard_negatives(start()["embedding"], hard_negatives)
            rows = np.column_stack([rows, mined])
        laid_out = {name: tf.gather(value, rows.ravel()) for name, value in windows.items()}
        labels = self._by_window(examples, relations, rows)
        return laid_out | {name: tf.constant(v) for name, v in labels.items()}, rows.shape[1]

    @abc.abstractmethod
    def _labels(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        """What the loss needs of each row."""

    def _by_window(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        labels = {**self._labels(examples, relations, rows)}
        labels["label_weights"] = np.ones(len(rows), np.float32)
        return {name: np.repeat(value, rows.shape[1], axis=0) for name, value in labels.items()}

    def _vectors(self, outputs: Tensors, width: int) -> Tensor:
        """[B, K, H], of length 1."""
        vectors = outputs["pooled"][:, : self.dimensions]
        vectors *= ops.rsqrt(ops.maximum(ops.sum(vectors**2, axis=1, keepdims=True), 1e-12))
        return ops.reshape(vectors, [-1, width, vectors.shape[1]])

    def evaluate(self, answered: Answered, batch_size: int) -> dict[str, float]:
        relations, pooled = Relations(answered.examples), np.asarray(answered.outputs["pooled"])
        rows, losses = relations.with_partners(0), []
        labels = self._by_window(answered.examples, relations, rows)
        order = np.random.default_rng(0).permutation(np.arange(rows.size).reshape(rows.shape))
        for start in range(0, len(rows), _LOSS_ROWS):
            part = order[start : start + _LOSS_ROWS].ravel()
            outputs = {"pooled": ops.convert_to_tensor(pooled[rows.ravel()[part]])}
            batch = {name: ops.convert_to_tensor(value[part]) for name, value in labels.items()}
            losses.append(np.asarray(self.losses(outputs, batch)["label"]))
        scores = self.score(answered.examples, answered.answers)
        loss = float(np.concatenate(losses).mean())
        return {f"eval_{n}": v for n, v in scores.items()} | {"eval_loss": loss, "loss": loss}

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        """There are no predictions: `search` and `predict` use the model."""

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        raise UserError("An embedder does not learn from a teacher. Drop --teacher.")


@dataclasses.dataclass(frozen=True)
class Ranking(Similarity):
    """A row's first text learns to choose its second, among all the texts that the batch offers."""

    spans_batch: ClassVar[bool] = True

    @classmethod
    def check_learnable(cls, train: Examples) -> None:
        answers = {e.label if e.pair is None else e.pair for e in train}
        if len(answers) == 1 and not any(e.negatives for e in train):
            what = "class" if train[0].pair is None else "second text"
            raise UserError(
                f"{train[0].file}: all rows have one {what}, so there is nothing to tell apart. "
                "Check the columns."
            )
        for example in train:
            if example.pair is None and means_unlabelled(str(example.label)):
                raise UserError(
                    f"{example.where}: {example.label!r} means that a row has no class. Give "
                    f"--skip_labels='{example.label}', or rename the class."
                )
        if train and train[0].pair is None and len(answers) == len(train):
            raise UserError(
                f"{train[0].file}: no two rows have the same class. If the rows are pairs, name "
                "the second text in --pair_column."
            )

    @property
    def metrics(self) -> Sequence[str]:
        return retrieval.METRICS

    def targets(self, examples: Examples, windows: Features) -> Features:
        if not Relations(examples).answer_counts.any():
            raise UserError(
                f"{examples[0].file}: no two held-out texts have the same class, so none can find "
                "another. Hold out more rows."
            )
        return {}

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """A query that has learned one of its answers is no fair test of the others."""
        return (example.text,)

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
        vectors = self._vectors(outputs, width)
        candidates = ops.reshape(vectors[:, 1:], [-1, vectors.shape[2]])
        logits = SCALE * ops.matmul(vectors[:, 0], ops.transpose(candidates))  # [B, C]
        keys = [batch[name][::width] for name in ("label_ids", "label_classes") if name in batch]
        wrong = ops.where(_belongs(keys), MASKED_SCORE, logits)
        right = SCALE * ops.sum(vectors[:, 0] * vectors[:, 1], axis=1, keepdims=True)
        losses = -ops.log_softmax(ops.concatenate([right, wrong], axis=1))[:, :1]
        return {"label": ops.reshape(ops.tile(losses, [1, width]), [-1])}

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        relations = Relations(examples)
        counts, is_right = relations.answer_counts, relations.search(answers["embedding"])[1]
        return retrieval.ranking_scores(is_right[counts > 0], counts[counts > 0])

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        relations = Relations(examples)
        is_right = relations.search(answers["embedding"])[1][relations.answer_counts > 0, 0]
        return RowScores(self.metrics[0], is_right.astype(float))

    def review(self, examples: Examples, answers: Arrays) -> Review:
        relations, vectors = Relations(examples), retrieval.unit(answers["embedding"])
        found, is_right = relations.search(vectors)
        cosines = np.sum(vectors[relations.rows[:, 0]] * vectors[found[:, 0]], axis=1)
        is_wrong = ~is_right[:, 0] & (relations.answer_counts > 0)
        mistakes = [
            Mistake(
                dataclasses.replace(example, pair=None),
                str(example.pair or example.label)[:300],
                relations.texts[found[number, 0]].text[:300],
                float(cosines[number]),
            )
            for number, example in enumerate(examples)
            if is_wrong[number]
        ]
        asked = int(np.sum(relations.answer_counts > 0))
        what = "another of their class" if relations.has_classes else "their answer"
        summary = (
            f"{share(asked - len(mistakes), asked, 'texts')} find {what} first, among "
            f"{relations.is_candidate.sum():,} held-out texts."
        )
        return Review(mistakes, measure="cosine", summary=summary)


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


@dataclasses.dataclass(frozen=True)
class Scoring(Similarity):
    """A pair's cosine learns its score, scaled so that `score_range` runs from 0 to 1."""

    unit: ClassVar[str] = "pairs"

    @classmethod
    def check_learnable(cls, train: Examples) -> None:
        if len(set(label_values(train))) == 1:
            raise UserError(
                f"{train[0].file}: all pairs have the score {train[0].label}. If they all belong "
                "together, add --label_column=none."
            )

    @classmethod
    def choose_range(cls, rows: Examples, given: Any, stored: Any) -> Sequence[float]:
        """As given, else as the model has it, else from the lowest score to the highest."""
        scores = label_values(rows)
        low, high = min(scores), max(scores)
        if given:
            ends = list(map(float, given))
            if low < min(ends) or high > max(ends):
                raise UserError(
                    f"{rows[0].file} has scores from {low:g} to {high:g}. Widen --score_range, or "
                    "leave out those that mean no score with --skip_labels."
                )
            return ends
        if not stored and isinstance(rows[0].label, ClassNumber):
            raise UserError(
                f"{rows[0].file}: the labels are a few whole numbers, which may name classes, such "
                "as entailment and contradiction. If they are a scale, give that of the least "
                f"alike pairs and then that of the most alike: --score_range={low:g},{high:g} or "
                f"--score_range={high:g},{low:g}. To learn from only the pairs that belong "
                "together, remove the others and add --label_column=none."
            )
        return stored or [low, high if high > low else low + 1]

    def _scaled(self, examples: Examples) -> np.ndarray:
        unlike, alike = self.score_range or (0, 1)
        return ((np.array(label_values(examples)) - unlike) / (alike - unlike)).astype(np.float32)

    @property
    def metrics(self) -> Sequence[str]:
        return "spearman", "pearson"

    def training_rows(
        self,
        examples: Examples,
        windows: Features,
        seed: int,
        hard_negatives: int,
        start: Callable[[], Arrays],
    ) -> tuple[Features, int]:
        if hard_negatives:
            raise UserError("Scored pairs have no negatives to mine. Drop --hard_negatives.")
        return super().training_rows(examples, windows, seed, 0, start)

    def _labels(self, examples: Examples, relations: Relations, rows: np.ndarray) -> Arrays:
        return {"label_ids": self._scaled(examples)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        vectors = self._vectors(outputs, 2)
        cosines = ops.sum(vectors[:, 0] * vectors[:, 1], axis=1, keepdims=True)
        return {"label": (ops.reshape(ops.tile(cosines, [1, 2]), [-1]) - batch["label_ids"]) ** 2}

    def _cosines(self, examples: Examples, answers: Arrays) -> np.ndarray:
        vectors, rows = retrieval.unit(answers["embedding"]), Relations(examples).rows
        return np.sum(vectors[rows[:, 0]] * vectors[rows[:, 1]], axis=1)

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        return correlations(self._scaled(examples).tolist(), self._cosines(examples, answers))

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        errors = np.abs(self._cosines(examples, answers) - self._scaled(examples))
        return RowScores("mean absolute error", errors.astype(float), is_error=True)

    def review(self, examples: Examples, answers: Arrays) -> Review:
        cosines = self._cosines(examples, answers)
        rows = zip(examples, self._scaled(examples), cosines, strict=True)
        mistakes = [Mistake(e, f"{a:.2f}", f"{b:.2f}", float(abs(a - b))) for e, a, b in rows]
        spearman = correlations(self._scaled(examples).tolist(), cosines)["spearman"]
        summary = f"The cosines follow the pairs' scores with a rank correlation of {spearman:.3f}."
        return Review(mistakes, measure="error", summary=summary)
