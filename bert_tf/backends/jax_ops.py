"""JAX's side. `tf_ops.py` has the same names, and says what they do.

An index that is out of range gives NaN, so it cannot pass for an answer.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from keras import ops

from bert_tf.backends import NestedScope, hashing

Function = Callable[..., Any]

REPLICAS = "replicas"  # The axis of the devices.
SHAPES_MAY_VARY = False
read = ops.convert_to_tensor
recomputed = jax.checkpoint
argmax = functools.partial(jnp.argmax, axis=-1)


def gather(values: Any, indices: Any, axis: int = 0, batch_dims: int = 0) -> jax.Array:
    take = functools.partial(jnp.take, axis=axis, mode="fill")
    return (jax.vmap(take) if batch_dims else take)(read(values), read(indices))


def matmul(first: Any, second: Any, transpose_b: bool = False) -> jax.Array:
    return read(first) @ (read(second).mT if transpose_b else read(second))


def bias_add(values: jax.Array, bias: Any) -> jax.Array:
    return values + read(bias)


def cross_entropy(labels: jax.Array, logits: jax.Array) -> jax.Array:
    chosen = jnp.take_along_axis(logits, labels[..., None], axis=-1, mode="fill")
    return jax.nn.logsumexp(logits, axis=-1) - chosen[..., 0]


def global_norm(tensors: Sequence[jax.Array]) -> jax.Array:
    return jnp.sqrt(sum(jnp.sum(jnp.square(tensor)) for tensor in tensors))


def widened(values: jax.Array, width: int, filling: float) -> jax.Array:
    spare = max(width - values.shape[1], 0)
    return jnp.pad(values, [[0, 0], [0, spare], [0, 0]], constant_values=filling)[:, :width]


def can_fuse_attention(query: jax.Array) -> bool:
    """cuDNN asks for an NVIDIA GPU from Ampere on, half precision, and such sizes."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    if not (device and device.platform == "gpu" and "NVIDIA" in device.device_kind):
        return False
    width, depth = query.shape[-2:]
    fits = query.dtype != jnp.float32 and width % 2 == 0 and depth % 8 == 0 and depth <= 128
    return bool(fits) and float(jax.local_devices()[0].compute_capability) >= 8


def fused_attention(query: Any, key: Any, value: Any, allowed: jax.Array) -> jax.Array:
    """Of [R, A, T, D], with the query already scaled. `allowed` is [R, 1, T, T]."""
    q, k, v = (jnp.swapaxes(values, 1, 2) for values in (query, key, value))
    context = jax.nn.dot_product_attention(q, k, v, mask=allowed, scale=1, implementation="cudnn")
    return jnp.swapaxes(context, 1, 2)


def scan(step: Function, inputs: Any, initial: Any, reverse: bool = False) -> jax.Array:
    def carry_and_keep(state: Any, item: Any) -> tuple[Any, Any]:
        state = step(state, item)
        return state, state

    return jax.lax.scan(carry_and_keep, initial, inputs, reverse=reverse)[1]


def _key(seed: Any) -> jax.Array:
    return jax.random.wrap_key_data(jnp.asarray(seed).astype(jnp.uint32), impl="threefry2x32")


def split_seed(seed: Any, count: int) -> jax.Array:
    return jax.random.key_data(jax.random.split(_key(seed), count)).astype(jnp.int32)


def fold_in(seed: Any, number: Any) -> jax.Array:
    return jax.random.key_data(jax.random.fold_in(_key(seed), number)).astype(jnp.int32)


def dropout_factors(values: jax.Array, rate: float, seed: Any) -> jax.Array:
    def by_hardware(key: jax.Array) -> jax.Array:
        generator = jax.random.wrap_key_data(jnp.tile(key, 2), impl="rbg")
        return jax.random.bernoulli(generator, 1 - rate, values.shape)

    def by_hash(key: jax.Array) -> jax.Array:
        places = jnp.arange(values.size, dtype=jnp.uint32).reshape(values.shape)
        return hashing.kept(places, key, rate)

    key = jnp.asarray(seed).astype(jnp.uint32)
    kept = jax.lax.platform_dependent(key, tpu=by_hardware, default=by_hash)
    return kept.astype(values.dtype) * (1 / (1 - rate))


def categorical(logits: jax.Array, seed: Any) -> jax.Array:
    return jax.random.categorical(_key(seed), logits)


def compiled(function: Function) -> Function:
    return function  # The whole step is compiled.


fused = compiled


def on_tf_tensors(function: Function, signature: Any) -> Function:
    def bridged(*arguments: Any) -> Any:
        import tensorflow as tf  # Only code that is in TensorFlow calls this.

        def to_jax(value: Any) -> Any:
            tensor = tf.convert_to_tensor(value)
            return tensor if tensor.dtype == tf.string else jnp.asarray(tensor.numpy())

        results = function(*jax.tree.map(to_jax, arguments))
        return jax.tree.map(lambda result: tf.constant(np.asarray(result)), results)

    return bridged


def gradients(
    function: Function, weights: Mapping[str, Any], inputs: Mapping[str, jax.Array]
) -> tuple[Any, dict[str, jax.Array]]:
    """JAX gives zeros for a weight that is not used, and such a weight must not decay.

    So the weights pass through an identity whose backward rule sees which zeros are symbolic.
    """
    unused = set[str]()
    watched = jax.custom_vjp(lambda sources: sources)

    def note_unused(_: None, found: dict[str, Any]) -> tuple[dict[str, Any]]:
        unused.update(n for n, g in found.items() if type(g) is jax.custom_derivatives.SymbolicZero)
        return (found,)

    def forward(sources: dict[str, Any]) -> tuple[dict[str, Any], None]:
        return {name: source.value for name, source in sources.items()}, None

    def of_sources(sources: dict[str, jax.Array]) -> Any:
        sources = watched(sources)
        with NestedScope([(weight, sources[name]) for name, weight in weights.items()]):
            return function(**{name: sources[name] for name in inputs})

    watched.defvjp(forward, note_unused, symbolic_zeros=True)
    sources = {name: read(value) for name, value in {**weights, **inputs}.items()}
    found, result = jax.grad(of_sources, has_aux=True)(sources)
    return result, {name: found[name] for name in sources if name not in unused}


def sum_over_range(function: Function, count: int) -> Any:
    one = jax.jit(function)  # It is traced once, for its shapes and for the loop.
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(one, jnp.int32(0)))

    def add(sums: Any, index: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, one(index)), None

    return jax.lax.scan(add, zeros, jnp.arange(count))[0]


def sum_over_replicas(values: Any) -> Any:
    return jax.lax.psum(values, REPLICAS)


def replica_id() -> jax.Array:
    return jax.lax.axis_index(REPLICAS)


def assign_rows(variable: Any, rows: Any, values: jax.Array) -> None:
    variable.assign(read(variable).at[rows].set(values))
