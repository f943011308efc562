"""TensorFlow's side. `jax_ops.py` has the same names.

Some of these are in `keras.ops` too, but add ops there that slow a step or an export.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from bert_tf.backends import hashing, tf_gradients

Function = Callable[..., Any]

_SIZES = [2**n - 1 for n in range(14, 32)]
SHAPES_MAY_VARY = True
gather = tf.gather
matmul = tf.matmul
bias_add = tf.nn.bias_add
cross_entropy = tf.nn.sparse_softmax_cross_entropy_with_logits  # Of class numbers, and logits.
global_norm = tf.linalg.global_norm
read = tf.identity  # A variable's value at this point of the step.
recomputed = tf.recompute_grad
scan = tf.scan
split_seed = tf.random.split
fold_in = tf.random.fold_in
lean = tf_gradients  # For training where shapes vary, so JAX has none.


def argmax(values: tf.Tensor) -> tf.Tensor:
    return tf.argmax(values, -1, tf.int32)


def widened(values: tf.Tensor, width: int, filling: float) -> tf.Tensor:
    """Fills up or cuts the second of three axes."""
    spare = tf.maximum(width - tf.shape(values)[1], 0)
    padded = tf.pad(values, [[0, 0], [0, spare], [0, 0]], constant_values=filling)[:, :width]
    return tf.ensure_shape(padded, [values.shape[0], width, values.shape[2]])


def real_places(mask: tf.Tensor, multiple: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Where the real tokens lie in the flattened mask, and each place's rank among them.

    The first is filled up to a multiple. Its length varies, so JAX has no such function.
    """
    real = tf.cast(tf.reshape(mask, [-1]) > 0, tf.int32)
    count = tf.reduce_sum(real)
    # At least one spare token gives the padding somewhere to point.
    places = tf.pad(tf.where(real > 0)[:, 0], [[0, multiple - count % multiple]])
    return places, tf.where(real > 0, tf.cumsum(real) - 1, count)


def can_fuse_attention(query: tf.Tensor) -> bool:
    """TensorFlow has no such kernel, and so no `fused_attention`."""
    return False


def dropout_factors(values: tf.Tensor, rate: float, seed: tf.Tensor) -> tf.Tensor:
    """For each of the values, 0 or 1 / (1 - rate). A TPU has a generator in its hardware."""
    shape = tf.shape(values)
    if type(tf.distribute.get_strategy()).__name__.startswith("TPUStrategy"):  # There are three.
        kept = tf.random.stateless_uniform(shape, seed, alg="auto_select") >= rate
        return tf.cast(kept, values.dtype) * (1 / (1 - rate))
    size = rounded_up = values.shape.num_elements()
    if size is None or tf.executing_eagerly():  # Each size is compiled, so there must be few.
        size = tf.size(values)
        rounded_up = tf.reduce_min(tf.where(size <= _SIZES, _SIZES, _SIZES[-1]))
    factors = _hashed_factors(rate, values.dtype)(rounded_up, tf.cast(seed, tf.uint32))
    return tf.ensure_shape(tf.reshape(factors[:size], shape), values.shape)


@functools.cache
def _hashed_factors(rate: float, dtype: tf.DType) -> Function:
    @tf.function(
        input_signature=[tf.TensorSpec([], tf.int32), tf.TensorSpec([2], tf.uint32)],
        jit_compile=True,
        autograph=False,
    )
    def factors(size: tf.Tensor, key: tf.Tensor) -> tf.Tensor:
        kept = hashing.kept(tf.cast(tf.range(size), tf.uint32), key, rate)
        return tf.where(kept, tf.constant(1 / (1 - rate), dtype), tf.zeros([], dtype))

    return factors


def categorical(logits: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return tf.random.stateless_categorical(logits, 1, seed, tf.int32)[:, 0]


def compiled(function: Function) -> Function:
    return tf.function(function, jit_compile=True, autograph=False)


def on_tf_tensors(function: Function, signature: Any) -> Function:
    """Lets code that is in TensorFlow under both back ends call a function of `keras.ops`.

    TensorFlow traces it once, for all the shapes that the signature allows.
    """
    return tf.function(function, signature, autograph=False)


@functools.cache
def fused(function: Function) -> Function:
    """Compiles an elementwise function, and its gradient, each into one pass over memory."""

    @tf.function(jit_compile=True, autograph=False)
    def forward(values: tf.Tensor) -> tf.Tensor:
        # In bfloat16, XLA would round after every operation, which is slower.
        return tf.cast(function(tf.cast(values, tf.float32)), values.dtype)

    @tf.function(jit_compile=True, autograph=False)
    def backward(values: tf.Tensor, upstream: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            tape.watch(values)
            results = forward.python_function(values)
        return tape.gradient(results, values, upstream)

    return tf.custom_gradient(lambda x: (forward(x), lambda upstream: backward(x, upstream)))


def gradients(
    function: Function, weights: Mapping[str, Any], inputs: Mapping[str, tf.Tensor]
) -> tuple[Any, dict[str, tf.Tensor]]:
    """`function(**inputs)` gives a number, and a result to pass on.

    Returns that result, and the gradients of those weights and inputs that the number depends on.
    """
    sources = {name: weight.value for name, weight in weights.items()} | dict(inputs)
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        number, result = function(**inputs)
    found = tape.gradient(number, sources)
    # Embedding gradients are sparse, which XLA's all-reduce cannot take.
    found = {name: tf.convert_to_tensor(g) for name, g in found.items() if g is not None}
    for name, gradient in found.items():
        gradient.set_shape(sources[name].shape)
    return result, found


def sum_over_range(function: Function, count: int) -> Any:
    """Of `function(0)` to `function(count - 1)`, one after another, from one trace."""
    one = tf.function(function, autograph=False).get_concrete_function(tf.constant(0))
    return tf.foldl(
        lambda sums, index: tf.nest.map_structure(tf.add, sums, one(index)),
        tf.range(count),
        tf.nest.map_structure(lambda like: tf.zeros(like.shape), one.structured_outputs),
        parallel_iterations=1,
    )


def sum_over_replicas(values: Any) -> Any:
    return tf.distribute.get_replica_context().all_reduce("SUM", values)


def replica_id() -> tf.Tensor:
    return tf.cast(tf.distribute.get_replica_context().replica_id_in_sync_group, tf.int32)


def adam_in_place(
    state: Sequence[Any],
    gradient: tf.Tensor,
    clip: Any,
    rate: Any,
    betas: Sequence[Any],
    epsilon: Any,
) -> None:
    """Of a weight, m and v, without bias correction. JAX needs none, since it compiles the step."""
    weight, m, v = (variable.value.handle for variable in state)
    tf.raw_ops.ResourceApplyAdam(
        var=weight,
        m=m,
        v=v,
        beta1_power=0.0,
        beta2_power=0.0,
        lr=rate,
        beta1=betas[0],
        beta2=betas[1],
        epsilon=epsilon,
        grad=tf.math.multiply_no_nan(gradient, clip),  # With a clip of 0, even infinity gives 0.
    )


def assign_rows(variable: Any, rows: Any, values: tf.Tensor) -> None:
    """In place, on one replica."""
    variable.value.scatter_update(tf.IndexedSlices(values, tf.constant(rows)))
