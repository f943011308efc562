"""The settings, windows and answers of a model that gives vectors."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.readers.labels import label_values
from bert_tf.readers.pairs import kind_of
from bert_tf.tasks.embedding.relations import Relations
from bert_tf.tasks.task import AnswerTable, Arrays, Examples, Task
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, Tokens, Window, cut, join

MOST_UNKNOWN = 0.5  # Of the texts' letters. With more lost, all their vectors are much alike.


@dataclasses.dataclass(frozen=True)
class Embedding(Task):
    """The last layer's tokens, pooled. Here `cls` is that token itself, without the pooler."""

    name = "embedding"
    head_name = "sentence"
    takes_pairs = False

    max_seq_length: int = 128
    pooling: str = "mean"
    normalize: bool = False
    # The rest of a sentence-transformers model.
    prefix: str = dataclasses.field(default="", metadata={"since": 2})  # Its default prompt.
    prefix_ids: Sequence[int] = dataclasses.field(default=(), metadata={"since": 2})
    dense: tuple[int, str] | None = dataclasses.field(default=None, metadata={"since": 2})
    dimensions: int | None = dataclasses.field(default=None, metadata={"since": 2})  # To keep.
    # If it learned from scored pairs: the scores that stand for the cosines 0 and 1.
    score_range: Sequence[float] | None = dataclasses.field(default=None, metadata={"since": 3})

    @classmethod
    def beside(cls, task: Task) -> "Embedding":
        """The vectors that a model with that task gives."""
        return task if isinstance(task, Embedding) else cls(task.max_seq_length)

    @property
    def max_input_length(self) -> int:
        return self.max_seq_length

    def windows(self, first: Tokens, second: Tokens, vocabulary: Vocabulary) -> list[Window]:
        ids = [*self.prefix_ids, *first.ids]
        parts = cut(ids, second.ids, self.max_seq_length, "head", vocabulary.markers.separators)
        return [join(text, pair, vocabulary) for text, pair in parts]

    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        vectors = outputs["pooled"]
        if self.normalize:
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
        return {"embedding": vectors[:, : self.dimensions]}

    def table(self, answers: Arrays) -> AnswerTable:
        return AnswerTable(["embedding"], [[vector] for vector in answers["embedding"]])


@dataclasses.dataclass(frozen=True)
class Layers(Embedding):
    """Every token in some of the layers, unpooled."""

    layers: Sequence[int] = (-1,)

    def decode(self, outputs: Arrays, windows: Features, examples: Examples) -> Arrays:
        return {"embedding": outputs["layers"]}


class Similarity(Embedding):
    """An Embedding in training. It is stored as one, so its model opens wherever those do.

    The windows and the answers of labelled examples are those of their different texts.
    """

    def inputs(self, examples: Examples) -> Examples:
        has_scores = has_scored_pairs(examples)
        if has_scores != isinstance(self, ScoredPairs):
            raise UserError(
                f"{examples[0].file} has {kind_of(examples[0])}, but the training rows have "
                f"{'no scores' if has_scores else 'scores'}. Give both files the same columns."
            )
        return Relations(examples).texts


class Ranking(Similarity):
    """A row's first text learns to choose its second, among all the texts that the batch offers."""

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """A query that has learned one of its answers is no fair test of the others."""
        return (example.text,)


class ScoredPairs(Similarity):
    """A pair's cosine learns its score, scaled so that `score_range` runs from 0 to 1."""

    def wanted_cosines(self, examples: Examples) -> np.ndarray:
        unlike, alike = self.score_range or (0, 1)
        return ((np.array(label_values(examples)) - unlike) / (alike - unlike)).astype(np.float32)


def has_scored_pairs(examples: Examples) -> bool:
    return kind_of(examples[0]) == "scored pairs"
