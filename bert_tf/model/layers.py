"""The small parts that the encoder and the heads are made of."""

import functools
from collections.abc import Callable
from typing import Any, Self

import keras
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.config import BertConfig

MASKED_SCORE = -10000.0  # For what must not be chosen, as in Google's BERT code.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functools.partial(ops.gelu, approximate=True),
    "gelu_erf": functools.partial(ops.gelu, approximate=False),
    "relu": ops.relu,
    "tanh": ops.tanh,
    "linear": ops.convert_to_tensor,
}
# A Keras file names each weight after its layer's attribute. Releases 1 and 2 stored these names.
_RELEASED_NAMES = {
    "attention_output": "merge",
    "intermediate": "expand",
    "output_dense": "contract",
}


class PrebuiltLayer(keras.layers.Layer):
    """A layer that makes its weights at once, so that they can be loaded before any call."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.built = True

    def normal(self, name: str, shape: tuple[int, ...], stddev: float, **kwargs: Any) -> Any:
        initializer = keras.initializers.TruncatedNormal(stddev=stddev)
        return self.add_weight(shape, initializer, name=name, **kwargs)


class Dense(PrebuiltLayer):
    # Given the input and the product, it returns the product. LoRA takes its gradients there.
    watch: Callable[[Tensor, Tensor], Tensor] | None = None

    def __init__(
        self, inputs: int, outputs: int, stddev: float, use_bias: bool = True, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.kernel = self.normal("kernel", (inputs, outputs), stddev)
        self.bias = self.add_weight((outputs,), "zeros", name="bias") if use_bias else None

    def call(self, tokens: Tensor) -> Tensor:
        products = native.matmul(tokens, self.kernel)
        products = self.watch(tokens, products) if self.watch else products
        return products if self.bias is None else native.bias_add(products, self.bias)

    def load_own_variables(self, store: Any) -> None:
        """Where a `.keras` or `.weights.h5` file has nothing, it looks under the released name."""
        # Keras has no public way to ask which entry of the file it has opened.
        block, _, name = getattr(store, "_h5_entry_path", "").rpartition("/")
        if name in _RELEASED_NAMES and not store.keys():
            store = store.get(f"{block}/{_RELEASED_NAMES[name]}")
        super().load_own_variables(store)


class LayerNorm(PrebuiltLayer):
    """Normalises in float32, whatever the precision of its input."""

    def __init__(self, size: int, epsilon: float, use_bias: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.epsilon = epsilon
        self.gamma = self.add_weight((size,), "ones", name="gamma", autocast=False)
        self.beta = None
        if use_bias:
            self.beta = self.add_weight((size,), "zeros", name="beta", autocast=False)

    @classmethod
    def of(cls, config: BertConfig, size: int, **kwargs: Any) -> Self:
        return cls(size, config.layer_norm_eps, not config.is_modern, **kwargs)

    def call(self, tokens: Tensor, lean: bool = False) -> Tensor:
        vectors = ops.cast(tokens, "float32")
        if lean:
            scaled = native.lean.layer_norm(vectors, native.read(self.gamma.value), self.epsilon)
        else:
            centred = vectors - ops.mean(vectors, axis=-1, keepdims=True)
            # ONNX Runtime fuses this spelling, with a power and a division, into one kernel.
            variance = ops.mean(centred**2, axis=-1, keepdims=True)
            scaled = centred / ops.sqrt(variance + self.epsilon) * self.gamma.value
        return ops.cast(scaled if self.beta is None else scaled + self.beta.value, tokens.dtype)


def split_seed(seed: Tensor | None, count: int) -> list[Tensor | None]:
    return [None] * count if seed is None else ops.unstack(native.split_seed(seed, count))


def dropout(values: Tensor, rate: float, seed: Tensor | None) -> Tensor:
    """Dropout that depends only on its seed. With no seed there is none."""
    if seed is None or rate == 0:
        return values
    return values * native.dropout_factors(values, rate, seed)
