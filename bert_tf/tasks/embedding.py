"""A vector for a text: the mean of its tokens in the last layer. There is nothing to train."""

import dataclasses
from typing import Any, ClassVar

import tensorflow as tf

from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import MeanHead
from bert_tf.tasks.task import Arrays, Tensors
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, truncate


@dataclasses.dataclass(frozen=True)
class Embedding:
    name: ClassVar[str] = "embedding"
    takes_pairs: ClassVar[bool] = False
    max_seq_length: int = 128

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **dataclasses.asdict(self)}

    def build_head(self, encoder: Encoder) -> MeanHead:
        return MeanHead(dtype="float32")

    def windows(
        self, first: tf.RaggedTensor, second: tf.RaggedTensor, vocabulary: Vocabulary
    ) -> Features:
        return truncate(first, second, self.max_seq_length, vocabulary)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        return {"embedding": outputs["mean"]}

    def table(self, answers: Arrays) -> tuple[list[str], list[list[Any]]]:
        return ["embedding"], [[",".join(map(str, vector))] for vector in answers["embedding"]]
