"""`--tpu_dry_run`: the batches that one TPU core would get, and the report on its steps."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.batching.batch_types import Batch, Host, as_arrays
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices

STEPS = 3  # How many a dry run makes.
_SAMPLED_BATCHES = 100


def first_core(devices: Devices) -> Host:
    """A host that feeds only the first core."""
    return Host(devices.replicas, 0, devices.replicas)


def sample(fed: Iterable[Batch]) -> list[Batch]:
    """The first of the batches that a feed gives, checked for what a TPU demands."""
    batches = list(itertools.islice(as_arrays(fed), _SAMPLED_BATCHES))
    for feature, value in batches[0].items():
        shapes = {batch[feature].shape for batch in batches}
        if len(shapes) > 1 or value.dtype not in (np.int32, np.float32):
            raise TypeError(
                f"A TPU needs one shape of 32-bit numbers, but {feature} is {value.dtype} of "
                f"{sorted(shapes)}."
            )
    return batches


def report(
    name: str,
    steps: int,
    proof: str,
    batches: Sequence[Batch],
    model: TaskModel,
    devices: Devices,
    shards: int = 1,
) -> None:
    shapes = {feature: list(value.shape) for feature, value in batches[0].items()}
    filled = np.mean([batch["input_mask"] > 0 for batch in batches])
    memory = _memory(model, shapes, devices.precision, name == "Training", shards)
    listed = ", ".join(f"{feature} {shape}" for feature, shape in sorted(shapes.items()))
    print(
        f"{name}: compiled with XLA, and ran {steps} step(s) of one of {devices.replicas} cores.\n"
        f"  {proof}\n"
        f"  Shapes: {listed}\n"
        f"  Packing efficiency: {filled:.0%} of the positions hold real tokens.\n"
        f"  Memory on each core, roughly: {memory / 2**30:.2f} GiB."
    )


def _memory(
    model: TaskModel, shapes: dict[str, list[int]], precision: str, trains: bool, shards: int
) -> int:
    """The bytes of the weights with their gradients and slots, and of the kept activations."""
    config = model.encoder.config
    item_size = 4 if precision == "float32" else 2
    groups, rows, width = shapes["input_ids"]
    weights = 4 * sum(math.prod(weight.shape) for weight in model.named_weights().values())
    vectors = item_size * (10 * config.hidden_size + 2 * config.intermediate_size)
    attention = (4 + item_size) * config.num_attention_heads * width
    layer = rows * width * (vectors + attention)
    masked_tokens = math.prod(shapes["masked_lm_ids"][1:]) if "masked_lm_ids" in shapes else 0
    logits = 8 * config.vocab_size * masked_tokens
    if not trains:
        return weights + layer + logits

    gradients = 2 * weights if groups > 1 else weights  # Accumulation also keeps their sum.
    slots = 2 * weights // shards
    kept = rows * width * item_size * config.hidden_size if model.encoder.recompute else layer
    return weights + gradients + slots + layer + kept * (config.num_hidden_layers - 1) + logits
