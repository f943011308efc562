"""Moves an encoder to and from one of keras-nlp's backbones."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import keras_nlp
import numpy as np

from bert_tf.checkpoints.families import FAMILIES, family_named
from bert_tf.checkpoints.huggingface.config_json import require_same
from bert_tf.checkpoints.tensors import Tensors
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.names import (
    POOLER,
    POSITION_EMBEDDINGS,
    SEGMENT_EMBEDDINGS,
    WORD_EMBEDDINGS,
    encoder_weights,
)

_DIMENSIONS = {
    "vocab_size": "vocabulary_size",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "hidden_size": "hidden_dim",
    "intermediate_size": "intermediate_dim",
    "max_position_embeddings": "max_sequence_length",
    "hidden_dropout_prob": "dropout",
}
_SEGMENTS = {"type_vocab_size": "num_segments"}
_PROJECTED = _SEGMENTS | {"embedding_size": "embedding_dim"}


class BackboneSpec(NamedTuple):
    """How one of keras-nlp's backbones corresponds to our config."""

    classes: str  # How the names of its classes start.
    dimensions: Mapping[str, str]  # Its argument for a field of ours, beyond `_DIMENSIONS`.
    fields: Mapping[str, Any]  # The fields of our config that it fixes.


_ERF = {"hidden_act": "gelu_erf", "type_vocab_size": 0}
_ROBERTA = _ERF | {"layer_norm_eps": 1e-5, "type_vocab_size": 1}
BACKBONES = {
    "bert": BackboneSpec("Bert", _SEGMENTS, {}),
    "roberta": BackboneSpec("Roberta", {}, _ROBERTA),
    "xlm-roberta": BackboneSpec("XLMRoberta", {}, _ROBERTA),
    "distilbert": BackboneSpec("DistilBert", {}, _ERF | {"pooler_act": "relu"}),
    "albert": BackboneSpec("Albert", _PROJECTED | {"num_hidden_groups": "num_groups"}, {}),
    "electra": BackboneSpec("Electra", _PROJECTED | {"vocab_size": "vocab_size"}, {}),
    "deberta-v2": BackboneSpec(
        "DebertaV3",
        {"position_buckets": "bucket_size", "max_relative_position": "max_sequence_length"},
        _ERF | {"layer_norm_eps": 1e-7, "attention": "disentangled_v2", "pooler_act": "gelu_erf"},
    ),
}
_TITLES = ", ".join(FAMILIES[family].title for family in BACKBONES).replace(
    " v2 and", ""
)  # Only v3.


def family_of(class_name: str) -> str:
    for family, spec in BACKBONES.items():
        if class_name == f"{spec.classes}Backbone":
            return family
    raise UserError(f"This is a {class_name}. Of keras-nlp's backbones, bert-tf runs {_TITLES}.")


def to_keras_nlp(encoder: Encoder) -> Any:
    """A backbone with the encoder's weights. Its one dropout serves for both of ours."""
    weights = encoder_weights(encoder)
    return backbone_of(encoder.config, {name: weight.numpy() for name, weight in weights.items()})


def from_keras_nlp(backbone: Any, **layer: Any) -> Encoder:
    """An encoder with the weights of a backbone. `layer` goes to `Encoder`."""
    config, tensors = contents_of(backbone)
    encoder = Encoder(config, **layer)
    weights = encoder_weights(encoder)
    for name, value in tensors.items():
        weights[name].assign(value)
    return encoder


def backbone_of(config: BertConfig, tensors: Tensors) -> Any:
    title = family_named(config.family, "The model").title
    if config.family not in BACKBONES:
        raise UserError(
            f"bert-tf writes keras-nlp's {_TITLES}, but no {title}. Use another format."
        )
    spec = BACKBONES[config.family]
    fields = dataclasses.asdict(config) | {"embedding_size": config.word_size}
    arguments = {
        argument: fields[field] for field, argument in {**_DIMENSIONS, **spec.dimensions}.items()
    }
    has_one_segment = spec.fields.get("type_vocab_size") == 1
    unread = ("type_vocab_size",) if has_one_segment else ()
    theirs = _config(config.family, arguments)
    require_same(config, theirs, f"keras-nlp's {spec.classes}Backbone", unread)
    backbone = getattr(keras_nlp.models, f"{spec.classes}Backbone")(**arguments)
    tensors = dict(tensors)
    if has_one_segment:  # It has no table of segments, so the first is added to every position.
        tensors[POSITION_EMBEDDINGS] = tensors[POSITION_EMBEDDINGS] + tensors[SEGMENT_EMBEDDINGS][0]
    for name, weight in _weights(backbone).items():
        if name in tensors or not name.startswith(POOLER):
            weight.assign(np.reshape(tensors[name], weight.shape))
    return backbone


def contents_of(backbone: Any) -> tuple[BertConfig, dict[str, np.ndarray]]:
    known = (c.__name__ for c in type(backbone).__mro__ if c.__module__.startswith("keras_hub"))
    family = family_of(next(known, type(backbone).__name__))
    arguments = backbone.get_config()
    if arguments.get("num_inner_repetitions", 1) != 1:
        raise UserError("This backbone has num_inner_repetitions above 1. Use one that has 1.")
    config = _config(family, arguments)
    tensors = {}
    for name, weight in _weights(backbone).items():
        value = np.asarray(weight.numpy(), np.float32)
        if "/attention/" in name:  # Their kernels and biases are ours, with an axis for the heads.
            value = value.reshape([config.hidden_size] * (2 if name.endswith("kernel") else 1))
        tensors[name] = value
    if config.type_vocab_size:
        tensors.setdefault(SEGMENT_EMBEDDINGS, np.zeros((1, config.word_size), np.float32))
    return config, tensors


def dense_weights(scope: str, layer: Any) -> dict[str, Any]:
    if getattr(layer, "quantization_mode", None) or getattr(layer, "lora_enabled", False):
        raise UserError("This keras-nlp model is quantized, or has LoRA on. Save it without.")
    return {f"{scope}/{weight.name}": weight for weight in layer.weights}


def _config(family: str, arguments: Mapping[str, Any]) -> BertConfig:
    spec = BACKBONES[family]
    fields = {
        field: arguments[argument] for field, argument in {**_DIMENSIONS, **spec.dimensions}.items()
    }
    if family == "electra" and fields["embedding_size"] == fields["hidden_size"]:
        del fields["embedding_size"]
    fields["attention_probs_dropout_prob"] = arguments["dropout"]
    return BertConfig(**fields, **spec.fields, family=family)


def _weights(backbone: Any) -> dict[str, Any]:
    """The backbone's variables, under our names."""
    parts = vars(backbone)
    weights = {WORD_EMBEDDINGS: backbone.token_embedding.embeddings}
    layers = {
        "bert/embeddings/LayerNorm": backbone.embeddings_layer_norm,
        "bert/embeddings/projection": parts.get("embeddings_projection"),
        POOLER: parts.get("pooled_dense"),
    }
    if "relative_embeddings" in parts:
        weights["bert/embeddings/relative_embeddings"] = backbone.relative_embeddings.rel_embeddings
        layers["bert/embeddings/relative/LayerNorm"] = backbone.relative_embeddings.layer_norm
    else:
        positions = parts.get("embeddings", backbone).position_embedding
        weights[POSITION_EMBEDDINGS] = positions.position_embeddings
    if "segment_embedding" in parts:
        weights[SEGMENT_EMBEDDINGS] = backbone.segment_embedding.embeddings
    for number, group in enumerate(backbone.transformer_layers):
        block = group[0] if isinstance(group, list) else group
        scope = f"bert/encoder/layer_{number}"
        attention = block._self_attention_layer
        layers |= {
            f"{scope}/attention/self/query": attention._query_dense,
            f"{scope}/attention/self/key": attention._key_dense,
            f"{scope}/attention/self/value": attention._value_dense,
            f"{scope}/attention/output/dense": attention._output_dense,
            f"{scope}/attention/output/LayerNorm": block._self_attention_layer_norm,
            f"{scope}/intermediate/dense": block._feedforward_intermediate_dense,
            f"{scope}/output/dense": block._feedforward_output_dense,
            f"{scope}/output/LayerNorm": block._feedforward_layer_norm,
        }
    for scope, layer in layers.items():
        if layer is not None:
            weights |= dense_weights(scope, layer)
    return weights
