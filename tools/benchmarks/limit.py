"""The speed of a BERT that did nothing but the matrix products that it needs, on real tokens."""

from typing import Any

import tensorflow as tf

from bert_tf.runtime.options import DeviceOptions
from bert_tf.runtime.tensorflow.devices import connect
from tools.benchmarks.timing import BATCH_SIZE, Laps

_LAYERS = 4
_REPEATS = 5


def operations(config: dict[str, Any], tokens: float, masks: int = 0) -> float:
    """The floating-point operations of one example's forward pass.

    The last layer needs keys and values for all tokens, but the rest only for those that are read.
    """
    size = config["hidden_size"]
    inner = config["intermediate_size"]
    keys_and_values = 4 * size**2
    rest = 4 * size**2 + 4 * size * inner + 4 * tokens * size
    layers = config["num_hidden_layers"]
    words = 2 * size * (size + config["vocab_size"])
    return tokens * (layers * keys_and_values + (layers - 1) * rest) + rest + masks * (rest + words)


def examples_a_second(
    config: dict[str, Any],
    tokens: float,
    passes: int,
    steps: int,
    masks: int = 0,
    use_tpu: bool = False,
) -> list[float]:
    """Measures the products of the feed-forward network. A training step is three `passes`."""
    strategy = connect(DeviceOptions(use_tpu=use_tpu), {}).strategy
    rows = int(BATCH_SIZE * tokens)
    size = config["hidden_size"]
    inner = config["intermediate_size"]
    shapes = (rows, size), (size, inner), (inner, size)
    arguments = [tf.random.normal(shape, stddev=shape[0] ** -0.5) for shape in shapes]

    def products(values: tf.Tensor, expand: tf.Tensor, contract: tf.Tensor) -> tf.Tensor:
        for _ in range(_LAYERS):
            values = values @ expand @ contract
        return tf.reduce_sum(values)

    run = tf.function(lambda *v: strategy.reduce("SUM", strategy.run(products, v), axis=None))
    done = strategy.num_replicas_in_sync * _LAYERS * 4 * rows * size * inner
    laps = Laps()
    for _ in range(max(steps, _REPEATS) + 1):
        run(*arguments).numpy()
        laps(done / (passes * operations(config, tokens, masks)))
    return laps.rates()
