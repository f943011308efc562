"""What the readers of Keras 2 models share: making a Dense layer the last one of our head."""

from collections.abc import Mapping
from typing import Any

from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.tensors import Readers, transposed


def dense_layers(readers: Readers) -> list[str]:
    """Those that have none of our names."""
    layers = (name.removesuffix("/kernel") for name in readers if name.endswith("/kernel"))
    ours = ("bert/embeddings/", "bert/encoder/", "bert/pooler/", "cls/")
    return [layer for layer in layers if f"{layer}/bias" in readers and not layer.startswith(ours)]


def adopt(readers: Readers, layer: str, scope: str = "") -> int:
    """Renames the layer's weights, and gives the number of its outputs."""
    readers[f"{scope}output_weights"] = transposed(readers.pop(f"{layer}/kernel"))
    readers[f"{scope}output_bias"] = readers.pop(f"{layer}/bias")
    return len(readers[f"{scope}output_bias"]())


def classification(outputs: int, has_sigmoid: bool, settings: Mapping[str, Any]) -> TaskRecord:
    if has_sigmoid:
        settings = {**settings, "label_type": "multi"}
    elif outputs == 1:
        settings = {**settings, "label_type": "regression", "labels": []}
    return TaskRecord("classification", settings)
