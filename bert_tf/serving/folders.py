"""Writes a model as a plain folder for other tools: a Google release, or Hugging Face's."""

import json
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy
from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.model import checkpoint, folder, huggingface
from bert_tf.model.folder import Source
from bert_tf.model.locate import SAFETENSORS
from bert_tf.model.names import POOLER, encoder_weights

_HEADS = ("cls/", "output_", "head/")
_ACTIVATIONS = {"gelu": "gelu_pytorch_tanh", "gelu_erf": "gelu"}
_PROBLEMS = {"multi": "multi_label_classification", "regression": "regression"}
Writer = Callable[[Source, dict[str, np.ndarray], str], None]


def write(writer: Writer, source: Source, path: str) -> None:
    """Adam's slots and the step stay behind."""
    storage.require_empty(path)
    encoder = source.build_encoder()
    tensors = {name: weight.numpy() for name, weight in encoder_weights(encoder).items()}
    heads = (n for n in checkpoint.without_slots(source.tensors) if n.startswith(_HEADS))
    tensors |= {name: source.tensors[name] for name in heads if "/decoder/" not in name}
    with storage.draft_of(path.rstrip("/")) as draft:
        writer(source, tensors, draft)
    logging.info("Wrote %s", path)


def _release(source: Source, tensors: dict[str, np.ndarray], path: str) -> None:
    checkpoint.write(os.path.join(path, "bert_model.ckpt"), tensors)
    folder.describe(
        path, source, {n: source.notes[n] for n in ("task", "run") if n in source.notes}
    )


def _hugging_face(source: Source, tensors: dict[str, np.ndarray], path: str) -> None:
    task, tokenizer = source.notes.get("task") or {}, source.require_tokenizer()
    if source.config.pre_layer_norm or any(name.startswith("head/") for name in tensors):
        raise UserError(
            "transformers' BERT has no pre-LayerNorm, no hierarchical head and no pooling but cls. "
            "Use --format=release or saved_model."
        )
    lost = [name for name in ("thresholds", "prompt") if task.get(name)]
    if lost := lost + ["truncation"] * (task.get("truncation", "head") != "head"):
        logging.warning("A Hugging Face folder cannot hold this model's %s.", " or ".join(lost))

    architecture, config = _architecture(task, tensors), source.config.to_dict()
    if architecture in (
        "BertForTokenClassification",
        "BertForQuestionAnswering",
        "BertForMaskedLM",
    ):
        tensors = {name: value for name, value in tensors.items() if not name.startswith(POOLER)}
    config |= {"model_type": "bert", "architectures": [architecture], "layer_norm_eps": 1e-12}
    config["hidden_act"] = _ACTIVATIONS.get(config["hidden_act"], config["hidden_act"])
    if "output_bias" in tensors:
        names = task.get("labels") or [f"LABEL_{n}" for n in range(len(tensors["output_bias"]))]
        config |= {
            "id2label": dict(enumerate(names)),
            "label2id": {v: n for n, v in enumerate(names)},
        }
        config["problem_type"] = _PROBLEMS.get(task.get("label_type", ""))
    length = task.get("max_seq_length") or source.config.max_position_embeddings
    settings = {"do_lower_case": tokenizer.do_lower_case, "model_max_length": length}
    for name, values in (("config.json", config), ("tokenizer_config.json", settings)):
        storage.write_text(os.path.join(path, name), json.dumps(values, indent=2) + "\n")
    tokenizer.vocabulary.write(os.path.join(path, folder.VOCABULARY))
    renamed = {
        huggingface.hub_name(name): np.ascontiguousarray(v.T if name.endswith("/kernel") else v)
        for name, v in tensors.items()
    }
    with storage.writing(os.path.join(path, SAFETENSORS)) as file:
        file.write(safetensors.numpy.save(renamed, {"format": "pt"}))


def _architecture(task: dict[str, Any], tensors: dict[str, np.ndarray]) -> str:
    if task.get("name") == "tagging":
        return "BertForTokenClassification"
    by_head = {
        "output_bias": "BertForSequenceClassification",
        "cls/squad/output_bias": "BertForQuestionAnswering",
        "cls/seq_relationship/output_bias": "BertForPreTraining",
        "cls/predictions/output_bias": "BertForMaskedLM",
    }
    return next((name for weight, name in by_head.items() if weight in tensors), "BertModel")


WRITERS: dict[str, Writer] = {"release": _release, "huggingface": _hugging_face}
