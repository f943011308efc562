"""Feeds windows that are held in memory to the replicas, in an order planned ahead.

A plan is an array of window numbers, [steps, replicas, groups, windows], with -1 for a filler.
A replica's groups are the parts of its batch whose gradients are accumulated.
"""

import numpy as np
import tensorflow as tf

from bert_tf.batching import packing, packing_ops
from bert_tf.batching.batch_types import WEIGHTS, Batch, BatchLayout, Host
from bert_tf.text.ragged import Ragged
from bert_tf.text.windows import OFFSETS, Features


def shuffled_plan(size: int, split: BatchLayout, steps: int, seed: int) -> np.ndarray:
    """A fresh permutation for each epoch. Batches are full, and cross the ends of epochs."""
    epochs = range(-(-steps * split.size // size))
    order = [np.random.default_rng([seed, n]).permutation(size).astype(np.int32) for n in epochs]
    return np.concatenate(order)[: steps * split.size].reshape(steps, *split)


def of_rows(plan: np.ndarray, width: int) -> np.ndarray:
    """From a plan of rows, which are each so many windows side by side."""
    return (plan[..., None] * width + np.arange(width, dtype=np.int32)).reshape(*plan.shape[:3], -1)


def ordered_plan(size: int, split: BatchLayout) -> np.ndarray:
    order = np.arange(size, dtype=np.int32)
    return np.pad(order, (0, -size % split.size), constant_values=-1).reshape(-1, *split)


def fixed_shape(windows: Features, plan: np.ndarray, width: int) -> tuple[int, int]:
    """The grid that holds every group of the plan, for devices that need static shapes."""
    lengths = np.append(windows["input_ids"].lengths, 0).astype(np.int32)
    groups = lengths[plan].reshape(-1, plan.shape[-1])
    chunks = np.array_split(groups, -(-groups.size // (1 << 20)))
    return max(packing.rows_needed(chunk, width) for chunk in chunks), width


def replicas_per_host(context: Host) -> int:
    return context.num_replicas_in_sync // context.num_input_pipelines


def own_replicas(context: Host) -> slice:
    """The replicas that one host feeds."""
    share = replicas_per_host(context)
    return slice(context.input_pipeline_id * share, (context.input_pipeline_id + 1) * share)


def planned_batches(
    windows: Features,
    plan: np.ndarray,
    shape: tuple[int, int] | None,
    context: Host,
) -> tf.data.Dataset:
    """One host's share: for each step, one packed batch for each of its replicas."""
    groups, size = plan.shape[2:]
    tensors = {name: _as_tensor(v) for name, v in windows.items() if name not in OFFSETS}

    def batch(numbers: tf.Tensor) -> Batch:
        chosen = {name: tf.gather(v, tf.maximum(numbers, 0)) for name, v in tensors.items()}
        padded = without_fillers(_padded(chosen, shape[1] if shape else None), numbers >= 0)
        return packing_ops.pack(
            {name: regroup(v, groups, size) for name, v in padded.items()}, shape
        )

    own = plan[:, own_replicas(context)].reshape(-1, groups * size)
    batches = tf.data.Dataset.from_tensor_slices(own).map(batch, replicas_per_host(context))
    return prefetched(batches, context)


def _as_tensor(values: np.ndarray | Ragged) -> tf.Tensor | tf.RaggedTensor:
    with tf.device("CPU:0"):
        if isinstance(values, Ragged):
            return tf.RaggedTensor.from_row_splits(values.values, values.row_splits, validate=False)
        return tf.constant(values)


def _padded(windows: dict[str, tf.Tensor | tf.RaggedTensor], width: int | None) -> Batch:
    """As `text.windows.pad`, inside tf.data."""
    batch = {
        name: v.to_tensor(shape=[None, width]) if isinstance(v, tf.RaggedTensor) else v
        for name, v in windows.items()
    }
    lengths = windows["input_ids"].row_lengths()
    batch["input_mask"] = tf.sequence_mask(lengths, width, tf.int32)
    batch["segment_ids"] = tf.cast(batch["segment_ids"], tf.int32)
    return batch


def prefetched(batches: tf.data.Dataset, context: Host) -> tf.data.Dataset:
    # There is nothing to tune, and a dropped iterator can wait a minute for the tuner to wake.
    options = tf.data.Options()
    options.autotune.enabled = False
    return batches.prefetch(2 * replicas_per_host(context)).with_options(options)


def without_fillers(batch: Batch, real: tf.Tensor) -> Batch:
    """Takes the tokens and the weights from windows that are there only to fill a shape."""

    def cleared(value: tf.Tensor) -> tf.Tensor:
        by_window = real[(..., *[None] * (value.shape.rank - real.shape.rank))]
        return value * tf.cast(by_window, value.dtype)

    names = [name for name in batch if name == "input_mask" or name.endswith(WEIGHTS)]
    return batch | {name: cleared(batch[name]) for name in names}


def regroup(value: tf.Tensor, groups: int, size: int) -> tf.Tensor:
    """[groups × size, ...] to [groups, size, ...], keeping what is known of the shape."""
    grouped = tf.reshape(value, tf.concat([[groups, size], tf.shape(value)[1:]], axis=0))
    return tf.ensure_shape(grouped, [groups, size, *value.shape[1:]])
