"""TensorFlow's tensors as the arrays that the rest of bert-tf works with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_as_text = np.vectorize(bytes.decode, otypes=[object])


def to_arrays(tensors: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Strings become `str`."""
    arrays = {name: np.asarray(value) for name, value in tensors.items()}
    return {name: _as_text(a) if a.dtype == object else a for name, a in arrays.items()}
