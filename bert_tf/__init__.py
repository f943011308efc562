"""BERT on TensorFlow 2 and Keras 3. The names in `__init__.pyi` are the whole public API."""

import importlib
import os
import platform
import re
from pathlib import Path
from typing import Any

__version__ = "0.1.0"

# TensorFlow turns oneDNN on by itself only for some x86 CPUs, and it is faster on the rest too.
if platform.machine().lower() in ("x86_64", "amd64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

# With one thread for its ops, TensorFlow waits for ever on a loop or an iterator inside a function.
_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
if os.environ.get("TF_NUM_INTEROP_THREADS", str(_cores)) == "1":
    os.environ["TF_NUM_INTEROP_THREADS"] = "2"

# Setting it to 0 beforehand brings TensorFlow's own messages back.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# Both engines report on their use, from the moment they are imported, unless told not to.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")

# Each is imported on first use, so that a command can answer --help before TensorFlow loads.
# It is done by hand, so that a training step needs nothing but Keras and JAX.
_STUB = Path(__file__).with_suffix(".pyi").read_text("utf-8")
_MODULES = {name: module for module, name in re.findall(r"from (\S+) import (\w+)", _STUB)}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return list(__all__)
