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
        if self.kind == "attention":
            return mean(tokens, is_real, ops.sum(tokens * self.query.value, axis=2))
        return mean(tokens, is_real)


def mean(tokens: Tensor, is_real: Tensor, scores: Tensor = 0.0) -> Tensor:
    """[W, H]: of the real tokens, weighted by the softmax of their scores."""
    weights = ops.softmax(ops.where(is_real > 0, scores, MASKED_SCORE))
    return ops.sum(tokens * ops.cast(weights, tokens.dtype)[..., None], axis=1)
