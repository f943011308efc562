"""Vectors for a text or for its tokens. There is nothing to train."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import tensorflow as tf

from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.checkpoints.huggingface.sentence_models import as_encoder
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import EmbeddingHead, Head, LayersHead
from bert_tf.tasks.resolving import choose_length
from bert_tf.tasks.task import Arrays, Examples, Given, Table, Tensors, TextTask
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, repeated, truncate

MOST_UNKNOWN = 0.5  # Of the texts' letters. With more lost, all their vectors are much alike.


@dataclasses.dataclass(frozen=True)
class Embedding(TextTask):
    """The last layer's tokens, pooled. Here `cls` is that token itself, without the pooler."""

    name, head_name = "embedding", "sentence"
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
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        """A sentence-transformers model brings its own pooling and length."""
        weights = dataclasses.replace(weights, metadata=as_encoder(weights.metadata))
        stored = weights.metadata.settings_of(cls.name)
        most = weights.config.max_position_embeddings
        if not given.get("pooling"):
            weights.check_supported(" Or give --pooling, for plain vectors of its last layer.")
        elif given["pooling"] != stored.get("pooling"):  # Its dense layer suits no other.
            stored.pop("dense", None)
        lengths = given.get("max_seq_length"), stored.get("max_seq_length", min(512, most))
        values = stored | cls.own(given) | {"max_seq_length": choose_length(weights, *lengths, ())}
        if values.get("pooling") == "attention":
            raise UserError("--pooling=attention has to be trained. Use mean, max or cls.")
        return cls.of(values)

    @classmethod
    def beside(cls, task: TextTask) -> "Embedding":
        """The vectors that a model with that task gives."""
        return task if isinstance(task, Embedding) else cls(task.max_seq_length)

    @property
    def max_input_length(self) -> int:
        return self.max_seq_length

    def build_head(self, encoder: Encoder) -> Head:
        pooling = "first" if self.pooling == "cls" else self.pooling
        return EmbeddingHead(encoder.config.hidden_size, pooling, self.dense)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        ids = first.ids
        if self.prefix_ids:
            ids = tf.concat(
                [repeated(list(self.prefix_ids), tf.ones_like(ids.row_lengths())), ids], 1
            )
        return truncate(ids, second.ids, self.max_seq_length, vocabulary)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        vectors = outputs["pooled"]
        vectors = tf.math.l2_normalize(vectors, axis=1) if self.normalize else vectors
        return {"embedding": vectors[:, : self.dimensions]}

    def table(self, answers: Arrays) -> Table:
        return ["embedding"], [[vector] for vector in answers["embedding"]]


@dataclasses.dataclass(frozen=True)
class Layers(Embedding):
    """Every token in some of the layers, unpooled."""

    layers: Sequence[int] = (-1,)

    def build_head(self, encoder: Encoder) -> Head:
        return LayersHead(self.layers, self.max_seq_length)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        return {"embedding": outputs["layers"]}
