"""One vector for each window. Axes: W windows, L their length, H hidden size."""

from collections.abc import Mapping

from keras import ops

from bert_tf.backends import Tensor
from bert_tf.model.layers import MASKED_SCORE, PrebuiltLayer


class Pooling(PrebuiltLayer):
    """`cls` is the pooler's output, and `first` the [CLS] token as the last block leaves it."""

    def __init__(self, kind: str, size: int) -> None:
        super().__init__(dtype="float32")
        self.kind = kind
        if kind == "attention":  # A zero query starts training from the mean.
            self.query = self.add_weight((size,), "zeros", name="query")

    @property
    def reads_all(self) -> bool:
        return self.kind not in ("cls", "first")

    def call(self, encoded: Mapping[str, Tensor], is_real: Tensor) -> Tensor:
        if self.kind == "cls":
            return encoded["pooled_output"]
        tokens = encoded["sequence_output"]  # [W, L, H]
        real = is_real[..., None] > 0  # [W, L, 1]
        if self.kind == "first":
            return tokens[:, 0]
        if self.kind == "max":
            return ops.max(ops.where(real, tokens, MASKED_SCORE), axis=1)
        scores = 0.0
        if self.kind == "attention":
            scores = ops.sum(tokens * self.query.value, axis=2, keepdims=True)
        weights = ops.softmax(ops.where(real, scores, MASKED_SCORE)[..., 0])
        return ops.sum(tokens * weights[..., None], axis=1)  # [W, H]
