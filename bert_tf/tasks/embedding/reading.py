"""Decides how a model's vectors are pooled, and reads the rows that train them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers.labels import label_values, means_unlabelled
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.pairs import ClassNumber, kind_of, read_pairs
from bert_tf.tasks.embedding.relations import Relations
from bert_tf.tasks.embedding.task import (
    MOST_UNKNOWN,
    Embedding,
    Ranking,
    ScoredPairs,
    has_scored_pairs,
)
from bert_tf.tasks.reading import Reading, choose_length
from bert_tf.tasks.settings import Given
from bert_tf.tasks.task import Examples
from bert_tf.text.languages import require_readable


class EmbeddingReading(Reading[Embedding]):
    def read(
        self, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        return {split: read_pairs(split, files, table, given.get("negative_columns") or ())}

    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Embedding:
        """A sentence-transformers model brings its own pooling and length."""
        weights = dataclasses.replace(weights, metadata=weights.metadata.as_encoder())
        stored = self.stored(weights)
        if not given.get("pooling"):
            weights.check_supported(" Or give --pooling, for plain vectors of its last layer.")
        elif given["pooling"] != stored.get("pooling"):  # Its dense layer suits no other.
            stored.pop("dense", None)
        values = stored | Embedding.own(given)
        default = min(512, weights.config.max_position_embeddings)
        values["max_seq_length"] = choose_length(
            weights, given.get("max_seq_length"), stored.get("max_seq_length", default)
        )
        if values.get("pooling") == "attention":
            raise UserError("--pooling=attention has to be trained. Use mean, max or cls.")
        return Embedding.of(values)


class SimilarityReading(EmbeddingReading):
    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Ranking | ScoredPairs:
        stored = weights.metadata.as_encoder().settings_of(Embedding.name)
        rows = train or unseen
        has_scores = has_scored_pairs(rows)
        given = {"normalize": stored.get("normalize", True), **given}
        texts = Relations(train).texts if train else ()
        given["max_seq_length"] = choose_length(
            weights, given.get("max_seq_length"), stored.get("max_seq_length"), texts
        )
        if train and not stored:  # Whatever head the model has is left behind.
            given.setdefault("pooling", "mean")
        if train and has_scores:
            _require_different_scores(train)
        elif train:
            _require_something_to_rank(train)
        every_text = (text for example in rows for text in (example.text, example.pair or ""))
        require_readable(weights.require_tokenizer(), every_text, rows[0].file, MOST_UNKNOWN)

        if has_scores:
            kept = None if train else stored.get("score_range")
            given["score_range"] = _score_range(rows, given.get("score_range"), kept)
        elif given.get("score_range"):
            raise UserError(f"{rows[0].file} has {kind_of(rows[0])}. Drop --score_range.")
        else:
            given["score_range"] = None
        settings = vars(super().resolve(weights, given))
        return ScoredPairs(**settings) if has_scores else Ranking(**settings)

    def has_head_in(self, weights: SavedWeights, given: Given) -> bool:
        return True  # Pooling has no weights.


def _require_different_scores(train: Examples) -> None:
    if len(set(label_values(train))) == 1:
        raise UserError(
            f"{train[0].file}: all pairs have the score {train[0].label}. If they all belong "
            "together, add --label_column=none."
        )


def _require_something_to_rank(train: Examples) -> None:
    has_classes = train[0].pair is None
    answers = {example.label if example.pair is None else example.pair for example in train}
    if len(answers) == 1 and not any(example.negatives for example in train):
        what = "class" if has_classes else "second text"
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
    if has_classes and len(answers) == len(train):
        raise UserError(
            f"{train[0].file}: no two rows have the same class. If the rows are pairs, name "
            "the second text in --pair_column."
        )


def _score_range(rows: Examples, given: Any, stored: Any) -> Sequence[float]:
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
