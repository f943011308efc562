"""Weights that follow from their names, so that the references need not store them."""

import zlib

import numpy as np

WORD_COLUMNS = slice(None, None, 21)  # Of the logits of 400 words, the references keep these 20.


def draw(shapes):
    """The usual initial weights are so small that a wrong detail would hide."""
    weights = {}
    for name, shape in shapes.items():
        is_scale = "norm" in name.lower() and name.endswith("weight")
        random = np.random.RandomState(zlib.crc32(name.encode()))  # Its numbers never change.
        weights[name] = random.normal(is_scale, 0.3, shape).astype(np.float32)
    return weights
