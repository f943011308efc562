"""`--tpu_dry_run`: the batches that one TPU core would get, and the report on its steps."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.batching.batch_types import Batch, Host, as_arrays
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.peak import peak_of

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
    trains = name == "Training"
    memory = _memory(model, shapes, devices.precision, trains, shards)
    computed, needed = np.mean([_operations(model, batch) for batch in batches], axis=0)
    operations = computed * devices.replicas * (3 if trains else 1)
    peak = peak_of(devices)
    assert peak
    listed = ", ".join(f"{feature} {shape}" for feature, shape in sorted(shapes.items()))
    print(
        f"{name}: compiled with XLA, and ran {steps} step(s) of one of {devices.replicas} cores.\n"
        f"  {proof}\n"
        f"  Shapes: {listed}\n"
        f"  Packing efficiency: {filled:.0%} of the positions hold real tokens.\n"
        f"  Memory on each core, roughly: {memory / 2**30:.2f} GiB.\n"
        f"  A step on all cores: {operations / 1e9:,.3f} GFLOPs, {1 - needed / computed:.0%} of "
        f"them on padding. On {devices.dry_run_chip}, that takes at least "
        f"{1000 * operations / peak:.3g} ms."
    )


def _operations(model: TaskModel, batch: Batch) -> tuple[float, float]:
    """In a forward pass: those on the whole grid, and those that its texts and masks need."""
    count = model.encoder.config.operations
    grid, lengths = batch["input_ids"], batch["is_real"].sum(axis=-1, dtype=float)
    masks = batch.get("masked_lm_weights", np.zeros(0))
    return (
        count(grid.size, grid.size * grid.shape[-1], masks.size),
        count(lengths.sum(), np.square(lengths).sum(), np.count_nonzero(masks)),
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
