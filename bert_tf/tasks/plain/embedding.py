"""The twin of `tasks/embedding.py`."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from bert_tf.readers.example import Example
from bert_tf.tasks.plain.task import Arrays, PlainTask, Table
from bert_tf.text.plain_windows import Window, cut, join
from bert_tf.text.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class PlainEmbedding(PlainTask):
    unused = ("pooling", "prefix", "dense", "score_range")
    normalize: bool = False
    prefix_ids: Sequence[int] = ()
    dimensions: int | None = None

    @property
    def max_input_length(self) -> int:
        return self.max_seq_length

    def windows(self, example: Example, tokenizer: Tokenizer) -> list[Window]:
        first = [*self.prefix_ids, *tokenizer.encode(example.text)]
        second, vocabulary = tokenizer.encode(example.pair or ""), tokenizer.vocabulary
        parts = cut(first, second, self.max_seq_length, "head", vocabulary.markers.separators)
        return [join(*part, vocabulary) for part in parts]

    def decode(
        self, outputs: Arrays, windows: Sequence[list[Window]], examples: Sequence[Example]
    ) -> dict[str, np.ndarray]:
        vectors = outputs["pooled"]
        if self.normalize:
            vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)
        return {"embedding": vectors[:, : self.dimensions]}

    def table(self, answers: Arrays) -> Table:
        return ["embedding"], [[vector] for vector in answers["embedding"]]
