"""The one table between our weights and the variable names of Google's BERT code."""

from collections.abc import Mapping
from typing import Any

from bert_tf.model.config import BertConfig

WORD_EMBEDDINGS = "bert/embeddings/word_embeddings"
SEGMENT_EMBEDDINGS = "bert/embeddings/token_type_embeddings"
POSITION_EMBEDDINGS = "bert/embeddings/position_embeddings"
FINAL_NORM = "bert/encoder/LayerNorm"  # Only with pre-LayerNorm.
POOLER = "bert/pooler/dense"  # In a relative, the dense layer that its classifier starts with.
POOLER_NORM = f"{POOLER}/LayerNorm"  # Only in ModernBERT.
SENTENCE_DENSE = "sentence/dense"
DISCRIMINATOR = "cls/discriminator"
GENERATOR = "cls/generator"


def telling_shapes(config: BertConfig) -> dict[str, tuple[int, ...]]:
    """The shapes of a few weights that between them show how large the network is."""
    last = f"bert/encoder/layer_{config.num_blocks - 1}"
    positions = {POSITION_EMBEDDINGS: (config.max_position_embeddings, config.word_size)}
    return {
        WORD_EMBEDDINGS: (config.vocab_size, config.word_size),
        **(positions if config.has_position_table else {}),
        f"{last}/intermediate/dense/kernel": (config.hidden_size, config.inner_size),
    }


def layer_weights(layers: Mapping[str, Any]) -> dict[str, Any]:
    """Names the weights of each layer `SCOPE/kernel`, `SCOPE/gamma` and so on."""
    return {
        f"{scope}/{weight.name}": weight
        for scope, layer in layers.items()
        if layer is not None
        for weight in layer.weights
    }


def encoder_weights(encoder: Any) -> dict[str, Any]:
    """Of an `Encoder`. That class is not imported, so that the names need no Keras."""
    embeddings = encoder.embeddings
    weights = {
        WORD_EMBEDDINGS: embeddings.words,
        SEGMENT_EMBEDDINGS: embeddings.segments,
        POSITION_EMBEDDINGS: embeddings.positions,
        "bert/embeddings/task_type_embeddings": embeddings.tasks,
    }
    layers: dict[str, Any] = {
        "bert/embeddings/LayerNorm": embeddings.norm,
        "bert/embeddings/projection": embeddings.projection,
    }
    for number, block in enumerate(encoder.blocks):
        scope = f"bert/encoder/layer_{number}"
        layers |= {
            f"{scope}/attention/self/query": block.query,
            f"{scope}/attention/self/key": block.key,
            f"{scope}/attention/self/value": block.value,
            f"{scope}/attention/output/dense": block.attention_output,
            f"{scope}/attention/output/LayerNorm": block.attention_norm,
            f"{scope}/intermediate/dense": block.intermediate,
            f"{scope}/output/dense": block.output_dense,
            f"{scope}/output/LayerNorm": block.output_norm,
        }
        for name, weight in block.added_weights().items():
            weights[name if name.startswith("bert/") else f"{scope}/{name}"] = weight
    layers |= {
        FINAL_NORM: encoder.final_norm,
        POOLER: encoder.pooler,
        POOLER_NORM: encoder.pooler_norm,
    }
    present = {name: weight for name, weight in weights.items() if weight is not None}
    return present | layer_weights(layers)
