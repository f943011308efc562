"""A sentence model's windows and vectors in ops."""

import tensorflow as tf

from bert_tf.export.ops.task_ops import TaskOps, Tensors
from bert_tf.export.ops.windows import TokenTensors, WindowTensors, cut, join, repeated
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.text.vocabulary import Vocabulary


class EmbeddingOps(TaskOps[Embedding]):
    def windows(
        self, first: TokenTensors, second: TokenTensors, vocabulary: Vocabulary
    ) -> WindowTensors:
        ids, separators = first.ids, vocabulary.markers.separators
        if self.task.prefix_ids:
            prefix = repeated(list(self.task.prefix_ids), tf.ones_like(ids.row_lengths()))
            ids = tf.concat([prefix, ids], axis=1)
        text, pair, example = cut(ids, second.ids, self.task.max_seq_length, "head", separators)
        return join(text, pair, vocabulary) | {"example": example}

    def decode(self, outputs: Tensors, windows: WindowTensors) -> dict[str, tf.Tensor]:
        vectors = outputs["pooled"]
        if self.task.normalize:
            vectors = tf.math.l2_normalize(vectors, axis=1)
        return {"embedding": vectors[:, : self.task.dimensions]}
