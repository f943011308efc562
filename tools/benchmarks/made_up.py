"""Made-up batches with the lengths of real data. Their ids are random, which costs the same."""

from typing import Any

import numpy as np

WORKLOADS = "fine-tuning", "pre-training"
_MRPC = 53, 13, 19, 104  # The mean length of its pairs in tokens, the deviation, and the extremes.
_SHORT_RECORDS = 0.1  # As create_pretraining_data makes them by default.
_MASKED = 0.15


def batches(
    workload: str, count: int, size: int, length: int, vocab_size: int
) -> dict[str, np.ndarray]:
    """Padded features, each [count, size, ...]. `length` is that of a full record."""
    random, shape = np.random.default_rng(0), (count, size)
    if workload == "fine-tuning":
        length = 128
        lengths = random.normal(*_MRPC[:2], shape).clip(*_MRPC[2:]).astype(int)
    else:
        is_short = random.random(shape) < _SHORT_RECORDS
        lengths = np.where(is_short, random.integers(8, length, shape), length)
    lengths, places = lengths[..., None], np.arange(length)
    mask = places < lengths
    found: dict[str, Any] = {
        "input_ids": random.integers(1, vocab_size, mask.shape) * mask,
        "input_mask": mask,
        "segment_ids": mask & (places > lengths // 2),
    }
    name = "label" if workload == "fine-tuning" else "next_sentence"
    found["label_ids" if name == "label" else f"{name}_labels"] = random.integers(2, size=shape)
    found[f"{name}_weights"] = np.ones(shape)
    if workload == "pre-training":
        most = round(_MASKED * length)
        is_used = np.arange(most) < np.round(_MASKED * lengths)
        order = np.where(mask & (places > 0), random.random(mask.shape), 1).argsort()
        found["masked_lm_positions"] = order[..., :most] * is_used
        found["masked_lm_ids"] = random.integers(1, vocab_size, is_used.shape) * is_used
        found["masked_lm_weights"] = is_used
    return {
        n: v.astype(np.float32 if n.endswith("_weights") else np.int32) for n, v in found.items()
    }
