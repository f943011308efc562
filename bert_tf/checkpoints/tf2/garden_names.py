"""The variables of the Model Garden's BERT, under the names of Google's first BERT code."""

import re

import numpy as np

from bert_tf.checkpoints.tensors import Reader
from bert_tf.model.names import POOLER, POSITION_EMBEDDINGS, SEGMENT_EMBEDDINGS, WORD_EMBEDDINGS

_LAYER = r"transformer/layer_(\d+)/"
_OURS = r"bert/encoder/layer_\1/"
# How each name ends. What comes before that depends on the models that wrap the encoder.
_NAMES = {
    "word_embeddings/embeddings": WORD_EMBEDDINGS,
    "position_embedding/embeddings": POSITION_EMBEDDINGS,
    "type_embeddings/embeddings": SEGMENT_EMBEDDINGS,
    r"embeddings/layer_norm/(\w+)": r"bert/embeddings/LayerNorm/\1",
    r"embedding_projection/(\w+)": r"bert/embeddings/projection/\1",
    _LAYER + r"self_attention/(query|key|value)/(\w+)": _OURS + r"attention/self/\2/\3",
    _LAYER + r"self_attention(?:/attention)?_output/(\w+)": _OURS + r"attention/output/dense/\2",
    _LAYER + r"self_attention_layer_norm/(\w+)": _OURS + r"attention/output/LayerNorm/\2",
    _LAYER + r"(intermediate|output)/(\w+)": _OURS + r"\2/dense/\3",
    _LAYER + r"output_layer_norm/(\w+)": _OURS + r"output/LayerNorm/\2",
    r"pooler_transform/(\w+)": POOLER + r"/\1",
    r"cls/predictions/transform/(\w+/\w+)": r"cls/predictions/transform/\1",
    "cls/predictions/output_bias/bias": "cls/predictions/output_bias",
}


def our_name(name: str) -> str | None:
    """None for the weights of a task's head, and for those that we do not know."""
    for theirs, ours in _NAMES.items():
        found = re.fullmatch(f"(?:.*/)?{theirs}", name)
        if found:
            return found.expand(ours)
    return None


def flattened(name: str, reader: Reader) -> np.ndarray:
    """The Garden's attention has an axis for the heads. `name` is ours."""
    value = reader()
    if name.endswith("bias"):
        return value.ravel()
    if value.ndim < 3:
        return value
    return value.reshape((len(value), -1) if "/self/" in name else (-1, value.shape[-1]))
