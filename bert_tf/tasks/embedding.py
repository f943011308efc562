"""Vectors for a text or for its tokens. There is nothing to train."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import tensorflow as tf

from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import EmbeddingHead, Head, LayersHead
from bert_tf.tasks.task import Arrays, Table, Tensors
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, truncate


@dataclasses.dataclass(frozen=True)
class Embedding:
    """The last layer's tokens, pooled. Here `cls` is that token itself, without the pooler."""

    name: ClassVar[str] = "embedding"
    needs_offsets: ClassVar[bool] = False
    takes_pairs: ClassVar[bool] = False
    max_seq_length: int = 128
    pooling: str = "mean"
    normalize: bool = False

    @property
    def reach(self) -> int:
        return self.max_seq_length

    def build_head(self, encoder: Encoder) -> Head:
        pooling = "first" if self.pooling == "cls" else self.pooling
        return EmbeddingHead(encoder.config.hidden_size, pooling)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        return truncate(first.ids, second.ids, self.max_seq_length, vocabulary)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        vectors = outputs["pooled"]
        return {"embedding": tf.math.l2_normalize(vectors, axis=1) if self.normalize else vectors}

    def table(self, answers: Arrays) -> Table:
        return ["embedding"], [[",".join(map(str, vector))] for vector in answers["embedding"]]


@dataclasses.dataclass(frozen=True)
class Layers(Embedding):
    """Every token in some of the layers, unpooled."""

    layers: Sequence[int] = (-1,)

    def build_head(self, encoder: Encoder) -> Head:
        return LayersHead(self.layers, self.max_seq_length)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        return {"embedding": outputs["layers"]}
