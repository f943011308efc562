"""Short digests, by which a folder records the data and the weights that it was made from."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bert_tf.readers.example import Example


def digest(parts: Iterable[Any]) -> str:
    """A digest of some arrays, or bytes."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part if isinstance(part, bytes) else np.ascontiguousarray(part).data)
    return hasher.hexdigest()[:16]


def digest_of_one_tensor(tensors: Mapping[str, np.ndarray]) -> str | None:
    """What the runs of format versions 1 and 2 recorded of a model's weights."""
    names = ("bert/embeddings/LayerNorm/beta", "bert/encoder/layer_0/output/LayerNorm/beta")
    return next((digest([tensors[name]]) for name in names if name in tensors), None)


def digest_of(examples: Iterable[Example]) -> str:
    """A digest of the texts and labels, which does not depend on where the files are."""
    rows = ((e.text, e.pair, e.label, e.spans, *e.numbers, *e.negatives) for e in examples)
    return digest(ascii(row).encode() for row in rows)
