"""Hides the notices that TensorFlow's C++ writes despite TF_CPP_MIN_LOG_LEVEL."""

import contextlib
import os
from collections.abc import Iterator


@contextlib.contextmanager
def without_native_notices() -> Iterator[None]:
    """They come from the first use of a device or of XLA, and from graph conversion."""
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
        yield
        return
    with open(os.dup(2), "wb") as original, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
