"""The weights of transformers' models, under the names and in the shapes of Google's BERT code."""

import re
from collections.abc import Mapping

import numpy as np

from bert_tf.checkpoints.families import Family
from bert_tf.checkpoints.huggingface import config_json
from bert_tf.checkpoints.tensors import LazyTensors, Readers, Tensors
from bert_tf.model.names import DISCRIMINATOR, POOLER, POOLER_NORM, POSITION_EMBEDDINGS
from bert_tf.storage import JsonObject

_FUSED = ("query", "key", "value")
_WORDS = ("cls/predictions/transform/dense/", "cls/predictions/transform/LayerNorm/")
_WORD_BIAS = "cls/predictions/output_bias"
# Copies of tied weights, and what only a family's own pre-training reads.
_LEFT_OUT = re.compile(
    r"(decoder|vocab_projector|generator_lm_head)\.(weight|bias)$|mask_emb$|word_embeddings\._weight$"
    r"|^(lm_loss|lm_predictions|mask_predictions|cls\.seq_relationship)\.|positions_encoding$"
)


def _head_names(family: Family, is_classifier: bool) -> dict[str, str]:
    """Their name for each weight of ours that lies outside their encoder."""
    dense, last = family.classifier if is_classifier or family.pooler_norm else (None, "classifier")
    layers = {
        "output_": last,
        "cls/squad/output_": last if family.pooler_norm else "qa_outputs",
        "cls/seq_relationship/output_": family.sentence,
        f"{POOLER}/": dense,
        f"{POOLER_NORM}/": family.pooler_norm,
        f"{DISCRIMINATOR}/dense/": "discriminator_predictions.dense",
        f"{DISCRIMINATOR}/output_": "discriminator_predictions.dense_prediction",
        **dict(zip(_WORDS, family.words, strict=False)),
    }
    names = {_WORD_BIAS: family.words[2]} if family.words else {}
    for ours, theirs in layers.items():
        if not theirs:
            continue
        if "LayerNorm" in ours:
            weight, bias = "gamma", "beta"
        elif ours.endswith("_"):
            weight, bias = "weights", "bias"
        else:
            weight, bias = "kernel", "bias"
        names |= {ours + weight: f"{theirs}.weight", ours + bias: f"{theirs}.bias"}
    return names


def _heads_in(readers: Readers, values: JsonObject, family: Family) -> dict[str, str]:
    """The reverse of `_head_names`. Where heads share their names, the model shows which it has."""
    classes = " ".join(values.get("architectures") or ())
    names = _head_names(family, "Token" not in classes)
    unlikely = []
    if "QuestionAnswering" not in classes:
        unlikely.append("cls/squad/")
    if not any(name in readers for name in family.words[2:]):
        unlikely.append("cls/predictions/")
    order = sorted(names, key=lambda ours: not ours.startswith(tuple(unlikely)))
    return {names[ours]: ours for ours in order}  # The last one wins.


def _fused_groups(family: Family, heads: int) -> int:
    """DeBERTa has a query, a key and a value for each head in turn. ModernBERT has each whole."""
    return heads if family.fused == "in_proj" else 1


def _translated(name: str, words: Mapping[str, str]) -> str:
    """Replaces whole words, the longest first, and each only once."""
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.sub(rf"\b({choices})\b", lambda found: words[found[0]], name) if words else name


def _our_name(name: str, family: Family) -> str:
    """Our name for one of their encoder's weights."""
    name = name.removeprefix(f"{family.scope}.")
    name = _translated(name, {theirs: berts for berts, theirs in family.names.items()})
    scope, _, kind = re.sub(r"layer\.(\d+)", r"layer_\1", f"bert.{name}").rpartition(".")
    scope = scope.replace(".", "/")
    if scope.endswith("_embeddings"):
        return scope
    if scope.endswith("LayerNorm"):
        return f"{scope}/{'gamma' if kind == 'weight' else 'beta'}"
    return f"{scope}/{'kernel' if kind == 'weight' else kind}"


def _their_name(name: str, family: Family) -> str:
    """The reverse of `_our_name`."""
    name = re.sub(r"/(kernel|gamma)$|(?<=_embeddings)$", "/weight", name).replace("/beta", "/bias")
    name = name.removeprefix("bert/").replace("layer_", "layer/").replace("/", ".")
    return f"{family.scope}.{_translated(name, family.names)}"


def current_name(name: str) -> str:
    """The oldest files keep TensorFlow's names for the weights of a LayerNorm."""
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", name))


class HuggingFaceTensors(LazyTensors):
    def __init__(self, readers: Readers, values: JsonObject, family: Family) -> None:
        self._readers = readers
        self._values = values
        self._family = family
        heads = _heads_in(readers, values, family)
        self._names = {}
        has_scope = any(name.startswith(f"{family.scope}.") for name in readers)
        for stored in readers:
            name = current_name(stored)
            if name in heads:
                self._names[heads[name]] = stored
            elif family.fused and name.endswith(f"{family.fused}.weight"):
                parts = (name.replace(family.fused, part) for part in _FUSED)
                self._names |= {_our_name(part, family): stored for part in parts}
            elif _LEFT_OUT.search(name):
                continue
            elif has_scope and not name.startswith(f"{family.scope}."):  # A head that we lack.
                self._names[name] = stored
            else:
                ours = _our_name(name, family)
                # A classifier's dense layer is stored as our pooler, and wins over their pooler.
                if self._is_read(ours):
                    self._names.setdefault(ours, stored)

    def _is_read(self, name: str) -> bool:
        if name == POSITION_EMBEDDINGS:  # DeBERTa's releases keep a table that nothing adds.
            return self._family.fields.get("attention") in (None, "distance_bias", "window")
        return self._family.has_pooler or not name.startswith("bert/pooler/")

    def __getitem__(self, name: str) -> np.ndarray:
        stored = self._names[name]
        value = self._readers[stored]()
        if name == POSITION_EMBEDDINGS:
            return value[config_json.first_position(self._values, self._family) :]
        if not name.endswith("/kernel"):
            return value
        if stored.endswith(f"{self._family.fused}.weight"):
            heads = _fused_groups(self._family, self._values.get("num_attention_heads", 12))
            size = value.shape[1]
            part = _FUSED.index(name.split("/")[-2])
            value = value.reshape(heads, 3, -1, size)[:, part].reshape(-1, size)
        elif "rel_attn" in stored:
            # XLNet's kernels are [hidden, heads, head size]. Only the output's has outputs first.
            value = value.reshape(len(value), -1)
            value = value if stored.endswith(".o") else value.T
        return value.T.reshape(-1, len(value))  # A convolution is [outputs, inputs, width].


def to_theirs(tensors: Tensors, values: JsonObject, heads: int, is_classifier: bool) -> Tensors:
    """The reverse of `HuggingFaceTensors`. `heads` is the number of attention heads."""
    family = config_json.family_of(values, "The model")
    outside = _head_names(family, is_classifier)
    renamed = {}
    for ours, value in tensors.items():
        name = outside.get(ours) or _their_name(ours, family)
        if ours == POSITION_EMBEDDINGS:
            value = np.pad(value, [(config_json.first_position(values, family), 0), (0, 0)])
        elif "rel_attn" in name and ours.endswith("/kernel"):
            value = (value.T if name.endswith(".o") else value).reshape(len(value), heads, -1)
        elif name.endswith("conv.conv.weight"):
            value = value.reshape(-1, value.shape[1], value.shape[1]).T
        elif ours.endswith("/kernel"):
            value = value.T
        renamed[name] = value
    if family.fused:
        groups = _fused_groups(family, heads)
        for name in [name for name in renamed if name.endswith(".query.weight")]:
            parts = [renamed.pop(name.replace("query", part)) for part in _FUSED]
            fused = np.stack([part.reshape(groups, -1, len(part)) for part in parts], axis=1)
            renamed[name.replace("query", family.fused)] = fused.reshape(-1, len(parts[0]))
    return {name: np.ascontiguousarray(value) for name, value in renamed.items()}
