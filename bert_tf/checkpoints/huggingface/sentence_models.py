"""The files that sentence-transformers adds to a Hugging Face folder."""

import json
import os
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy
from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.huggingface import stores
from bert_tf.checkpoints.huggingface.config_json import read_settings, write_settings
from bert_tf.checkpoints.huggingface.stores import SAFETENSORS
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.errors import UserError
from bert_tf.model.config import check_settings
from bert_tf.model.names import SENTENCE_DENSE
from bert_tf.text.tokenizer import Tokenizer

_MODULES = "modules.json"
_MODEL = "config_sentence_transformers.json"
_SETFIT_FILES = ("config_setfit.json", "model_head.pkl")  # Early versions have only the second.
_TRANSFORMER = "sentence_bert_config.json"
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_ACTIVATIONS = {
    "tanh": "torch.nn.modules.activation.Tanh",
    "linear": "torch.nn.modules.linear.Identity",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu_erf": "torch.nn.modules.activation.GELU",
}
_KNOWN = {
    _MODEL: "__version__ model_type prompts default_prompt_name similarity_fn_name truncate_dim",
    _TRANSFORMER: "max_seq_length do_lower_case transformer_task modality_config "
    "module_output_name unpad_inputs",
}


class UnsupportedError(Exception):
    """The model's own answers need something that we lack. Its encoder is still of use."""


def is_in(folder: str) -> bool:
    return bool(_modules(folder))


def read_tensors(folder: str) -> dict[str, np.ndarray]:
    """The weights of the Dense module, if there is one."""
    module = dict(_modules(folder)).get("Dense")
    path = stores.find(module) if module else None
    if path is None:
        return {}
    readers = stores.read(path)
    kernel = readers["linear.weight"]().T
    bias = readers["linear.bias"]() if "linear.bias" in readers else np.zeros_like(kernel[0])
    return {f"{SENTENCE_DENSE}/kernel": kernel, f"{SENTENCE_DENSE}/bias": bias}


def read_task(folder: str, length: int, tokenizer: Tokenizer | None) -> TaskRecord | None:
    """None if it is no sentence model. `length` is the tokenizer's limit."""
    modules = _modules(folder)
    if not modules:
        return None
    kinds = [kind for kind, _ in modules]
    paths = dict(modules)
    optional = [kind for kind in ("Dense", "Normalize") if kind in paths]
    if kinds != ["Transformer", "Pooling", *optional]:
        raise UnsupportedError(f"its {_MODULES} lists {', '.join(kinds)}")
    model = read_settings(folder, _MODEL)
    transformer = read_settings(folder, _TRANSFORMER)
    for name, values in ((_MODEL, model), (_TRANSFORMER, transformer)):
        check_settings(values, os.path.join(folder, name), {}, _KNOWN[name].split())
    if transformer.get("do_lower_case") and not (tokenizer and tokenizer.do_lower_case):
        raise UnsupportedError(f"its {_TRANSFORMER} has do_lower_case, and its tokenizer has not")
    measure = model.get("similarity_fn_name") or "cosine"
    if measure != "cosine" and "Normalize" not in paths:
        logging.warning(f"{folder}: similarity_fn_name is {measure}, but search uses the cosine.")

    pooling = read_settings(paths["Pooling"], "config.json")
    settings = {
        "max_seq_length": transformer.get("max_seq_length") or length,
        "pooling": _pooling(pooling),
        "normalize": "Normalize" in paths,
    }
    added = {"dimensions": model.get("truncate_dim")} | _prefix(folder, model, pooling, tokenizer)
    if "Dense" in paths:
        added["dense"] = _dense(paths["Dense"])
    added = {name: value for name, value in added.items() if value}
    if any(storage.exists(os.path.join(folder, name)) for name in _SETFIT_FILES):
        reason = "it is a SetFit classifier, and SetFit's head is not read"
        return TaskRecord.unsupported(reason, **settings | added)
    return TaskRecord("embedding", settings | added, 2 if added else 1)


def cross_encoders_activation(folder: str, config: Mapping[str, Any]) -> str | None:
    """Its name, from the three places where it has been kept. None for other models."""
    model = read_settings(folder, _MODEL)
    if model.get("default_prompt_name"):
        raise UnsupportedError("it is a cross-encoder with a default_prompt_name")
    name = model.get("activation_fn") or config.get("sbert_ce_default_activation_function")
    name = name or (config.get("sentence_transformers") or {}).get("activation_fn")
    if name and not name.endswith(("Identity", "Sigmoid")):
        raise UnsupportedError(f"its activation_fn is {name}")
    return name


def _modules(folder: str) -> list[tuple[str, str]]:
    """The kind and the folder of each module that modules.json lists."""
    path = os.path.join(folder, _MODULES)
    if not storage.exists(path):
        return []
    try:
        modules = json.loads(storage.read_bytes(path))
        kinds = [re.sub(r"^sentence_transformers\..*\.", "", module["type"]) for module in modules]
        return [
            (kind, os.path.join(folder, module.get("path", f"{number}_{kind}")))
            for number, (kind, module) in enumerate(zip(kinds, modules, strict=True))
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise UserError(f"{path} is not a list of modules. Copy or download it again.") from None


def _pooling(values: Mapping[str, Any]) -> str:
    chosen = [key for key, value in values.items() if key.startswith("pooling_mode_") and value]
    modes = values.get("pooling_mode") or [key.removeprefix("pooling_mode_") for key in chosen]
    mode = modes if isinstance(modes, str) else " and ".join(modes)
    mode = _POOLINGS.get(mode, mode)
    if mode not in _POOLINGS.values():
        raise UnsupportedError(f"its pooling mode is {mode or 'missing'}")
    return mode


def _dense(folder: str) -> list[Any]:
    values = read_settings(folder, "config.json")
    activation = values.get("activation_function", _ACTIVATIONS["tanh"])
    ours = {theirs: name for name, theirs in _ACTIVATIONS.items()}.get(activation)
    if not stores.find(folder):
        raise UnsupportedError(f"its Dense module has no {SAFETENSORS}")
    if ours is None:
        raise UnsupportedError(f"its Dense module's activation_function is {activation}")
    known = {"in_features", "out_features", "bias", "activation_function"}
    for key in sorted(values.keys() - known):
        if values[key] and values[key] != "sentence_embedding":
            raise UnsupportedError(f"its Dense module's {key} is {values[key]}")
    return [values["out_features"], ours]


def _prefix(
    folder: str, model: Mapping[str, Any], pooling: Mapping[str, Any], tokenizer: Tokenizer | None
) -> dict[str, Any]:
    """The default prompt, which goes before every text. The others are added only on request."""
    prompts = model.get("prompts") or {}
    default = model.get("default_prompt_name")
    others = {name: text for name, text in prompts.items() if text and name != default}
    if others:
        logging.warning(f"{folder} has prompts that bert-tf does not add for you: {others}.")
    prefix = prompts.get(default)
    if not prefix or tokenizer is None:
        return {}
    if not pooling.get("include_prompt", True):
        raise UnsupportedError("it has a default_prompt_name, and include_prompt is false")
    # We put the prompt's ids before a text's, which is right only if the two are split separately.
    ids = list(tokenizer.encode(prefix.rstrip()))
    text = "the text"
    if list(tokenizer.encode(prefix + text)) != [*ids, *tokenizer.encode(text)]:
        raise UnsupportedError(f"its default prompt {prefix!r} changes the text's first token")
    return {"prefix": prefix, "prefix_ids": ids}


def write(
    folder: str, task: Mapping[str, Any], size: int, tensors: Mapping[str, np.ndarray]
) -> None:
    """Writes the older layout, which every version of sentence-transformers reads."""
    kinds = ["Transformer", "Pooling"]
    modes = {f"pooling_mode_{mode}": ours == task["pooling"] for mode, ours in _POOLINGS.items()}
    write_settings(folder, "1_Pooling/config.json", {"word_embedding_dimension": size, **modes})
    if task.get("dense"):
        kinds.append("Dense")
        outputs, activation = task["dense"]
        values = {"in_features": size, "out_features": outputs, "bias": True}
        values["activation_function"] = _ACTIVATIONS[activation]
        write_settings(folder, "2_Dense/config.json", values)
        weights = {
            "linear.weight": np.ascontiguousarray(tensors[f"{SENTENCE_DENSE}/kernel"].T),
            "linear.bias": tensors[f"{SENTENCE_DENSE}/bias"],
        }
        with storage.writing(os.path.join(folder, "2_Dense", SAFETENSORS)) as file:
            file.write(safetensors.numpy.save(weights, {"format": "pt"}))
    if task.get("normalize"):
        kinds.append("Normalize")
    modules = [
        {
            "idx": number,
            "name": str(number),
            "path": f"{number}_{kind}" if number else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for number, kind in enumerate(kinds)
    ]
    write_settings(folder, _MODULES, modules)
    write_settings(folder, _TRANSFORMER, {"max_seq_length": task.get("max_seq_length")})
    model = {"truncate_dim": task.get("dimensions")}
    if task.get("prefix"):
        model |= {"prompts": {"query": task["prefix"]}, "default_prompt_name": "query"}
    write_settings(folder, _MODEL, model)
