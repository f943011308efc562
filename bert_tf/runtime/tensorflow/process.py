"""Runs a function with Keras on TensorFlow. Keras has one back end for a whole process."""

import logging
import logging.handlers
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bert_tf.errors import UserError


def on_tensorflow(function: Callable[..., None], *arguments: Any) -> None:
    """Under JAX this takes a new process, on the CPU. Its messages and errors come back."""
    import keras

    if keras.backend.backend() == "tensorflow":
        function(*arguments)
        return
    on_the_cpu = {"KERAS_BACKEND": "tensorflow", "JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
    environment = os.environ | on_the_cpu | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "call")
        path.write_bytes(pickle.dumps((function, arguments)))
        line = [sys.executable, "-m", __name__, str(path)]
        done = subprocess.run(line, env=environment, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{function.__name__} failed in its own process:\n{done.stderr}")
        records, error = pickle.loads(path.read_bytes())
    logger = logging.getLogger("absl")
    for record in records:
        if logger.isEnabledFor(record.levelno):
            logger.handle(record)
    print(done.stdout, end="")
    if error:
        raise error


def _serve(path: Path) -> None:
    function, arguments = pickle.loads(path.read_bytes())
    logger = logging.getLogger("absl")
    messages = logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(messages)
    logger.setLevel(logging.INFO)
    error = None
    try:
        function(*arguments)
    except (UserError, OSError) as failure:
        error = failure
    for record in messages.buffer:  # Their arguments and tracebacks may not pickle.
        record.msg = record.getMessage()
        record.args = record.exc_info = None
    path.write_bytes(pickle.dumps((messages.buffer, error)))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
