"""Named arrays in one .npz file, on a disk or in a bucket."""

import io
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from bert_tf import storage


def write(arrays: Mapping[str, Any], file: IO[bytes]) -> None:
    content = io.BytesIO()  # NumPy seeks as it writes, which a bucket's file cannot.
    np.savez(content, **arrays)
    file.write(content.getvalue())


def read(path: str) -> dict[str, np.ndarray]:
    """A broken file can raise nearly anything."""
    return dict(np.load(io.BytesIO(storage.read_bytes(path))))
