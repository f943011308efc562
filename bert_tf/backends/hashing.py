"""Dropout's masks from a hash of each number's place. A compiler makes one short loop of it."""

from typing import Any

import numpy as np
from keras import ops


def kept(places: Any, key: Any, rate: float) -> Any:
    """True for all but about `rate` of the places. They and the two keys are uint32."""
    second = _mixed(key[0]) ^ key[1]  # Or else the first key would only shift the mask.
    return _mixed(_mixed(places + key[0]) ^ second) >= np.uint32(rate * (2**32 - 1))


def _mixed(bits: Any) -> Any:
    """MurmurHash3's last step. Each bit of the input flips each of the output half of the time."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        bits = (bits ^ ops.right_shift(bits, shift)) * np.uint32(factor)
    return bits ^ ops.right_shift(bits, 16)
