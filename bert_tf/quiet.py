"""Hides messages that would only mislead."""

import contextlib
import os
from collections.abc import Iterator

from absl import logging

from bert_tf import progress


@contextlib.contextmanager
def without_log() -> Iterator[None]:
    """For work that is only tried. Whatever is then chosen says all of it again."""

    def drop(_: object) -> bool:
        return False

    logging.get_absl_logger().addFilter(drop)
    before = progress.ALL_TRANSIENT.set(True)
    try:
        yield
    finally:
        progress.ALL_TRANSIENT.reset(before)
        logging.get_absl_logger().removeFilter(drop)


@contextlib.contextmanager
def without_native_notices() -> Iterator[None]:
    """Those that TensorFlow's C++ writes despite TF_CPP_MIN_LOG_LEVEL.

    They come from the first use of a device or of XLA, and from graph conversion.
    """
    if os.environ.get("TF_CPP_MIN_LOG_LEVEL", "0") == "0":
        yield
        return
    with open(os.dup(2), "wb") as original, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(original.fileno(), 2)
