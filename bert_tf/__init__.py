"""BERT on TensorFlow 2 and Keras 3. The names below are the whole public API."""

import importlib
import os
import platform
from typing import Any

__version__ = "0.1.0"

# TensorFlow turns oneDNN on by itself only for some x86 CPUs, and it is faster on the rest too.
if platform.machine().lower() in ("x86_64", "amd64"):
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")

_HOMES = {
    "BertConfig": "model.config",
    "Encoder": "model.encoder",
    "Example": "data.example",
    "Index": "workflows.index",
    "Predictor": "inference.predictor",
    "Tokenizer": "text.tokenizer",
    "UserError": "errors",
    "build_index": "api",
    "embed": "api",
    "fill_mask": "api",
    "fine_tune": "api",
    "from_keras_nlp": "model.backbone",
    "load": "api",
    "load_encoder": "api",
    "load_tokenizer": "api",
    "show_attention": "api",
    "to_keras_nlp": "model.backbone",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command can answer --help before TensorFlow loads."""
    if name not in _HOMES:
        raise AttributeError(f"module 'bert_tf' has no attribute {name!r}")
    return getattr(importlib.import_module(f"bert_tf.{_HOMES[name]}"), name)
