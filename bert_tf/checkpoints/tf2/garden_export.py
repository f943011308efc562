"""Writes a checkpoint of the Model Garden, with tf-models-official's own models."""

import dataclasses
import os
import warnings
from typing import Any
from unittest import mock

import tensorflow as tf
import yaml

from bert_tf import storage
from bert_tf.checkpoints.huggingface.config_json import require_same
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import Tensors
from bert_tf.checkpoints.tf2 import garden_names
from bert_tf.checkpoints.tf2.garden import EXPORTED
from bert_tf.checkpoints.tf2.garden_params import PARAMS, Params, encoder_of
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from bert_tf.model.names import POOLER, SENTENCE_DENSE
from bert_tf.storage import JsonObject

_WORDS = "cls/predictions/output_bias"
_NEXT_SENTENCE = "cls/seq_relationship/"


def write(path: str, weights: SavedWeights) -> None:
    config, tensors = weights.config, weights.tensors
    _check_fits(config, tensors)
    task = _task_of(weights)
    task["model"]["encoder"] = encoder_of(config)
    model, scope = _build(task, tensors)
    for variable in model.weights:
        name = variable.name.removesuffix(":0")
        kind = name.rpartition("/")[2]
        ours = f"{POOLER}/{kind}" if "pooler_dense" in name else garden_names.our_name(name)
        if ours is None:
            last = tensors[f"{scope}output_{'weights' if kind == 'kernel' else kind}"]
            variable.assign(last.T)
        elif ours in tensors:  # Only the pooler may be missing.
            variable.assign(tensors[ours].reshape(variable.shape))

    # The Garden's tasks restore `encoder` to start from, and `model` to go on or to serve.
    items = {"encoder": model, **getattr(model, "checkpoint_items", {})}
    prefix = tf.train.Checkpoint(model=model, **items).save(os.path.join(path, EXPORTED))
    state = f'model_checkpoint_path: "{os.path.basename(prefix)}"\n'  # TensorFlow names the draft.
    storage.write_text(os.path.join(path, "checkpoint"), state)
    storage.write_text(os.path.join(path, PARAMS), yaml.safe_dump({"task": task}))
    encoder = {"task": {"model": {"encoder": encoder_of(config)}}}  # Every task takes this.
    storage.write_text(os.path.join(path, "encoder.yaml"), yaml.safe_dump(encoder))
    has_pooler = None if f"{POOLER}/kernel" in tensors else False
    metadata = dataclasses.replace(weights.metadata, has_pooler=has_pooler)
    if weights.tokenizer:
        metadata = stored_tokenizers.write(path, weights.tokenizer, metadata)
    metadata.write(path)


def _check_fits(config: BertConfig, tensors: Tensors) -> None:
    if config.family != "bert":
        raise UserError(
            f"This model's family is {config.family}, and bert-tf writes only the Model Garden's "
            "BERT. Use --format=huggingface."
        )
    if any(name.startswith(("head/", SENTENCE_DENSE)) for name in tensors):
        raise UserError(
            "The Model Garden has no hierarchical head, no CRF, no --scale_labels, no pooling but "
            "cls and no sentence model's dense layer. Use --format=release or saved_model."
        )
    # Its params.yaml has no name for the erf form of GELU.
    nearest = dataclasses.replace(config, hidden_act=config.hidden_act.removesuffix("_erf"))
    theirs = Params(encoder_of(nearest), "The model").config()
    require_same(config, theirs, "the Model Garden's BERT", ("transform_act",))


def _task_of(weights: SavedWeights) -> JsonObject:
    """The settings of the Garden's task that builds this model, but for its encoder."""
    tensors = weights.tensors
    record = weights.metadata.task
    if "output_bias" in tensors:
        count = len(tensors["output_bias"])
        if record and record.name == "tagging":
            names = record.settings.get("labels") or map(str, range(count))
            return {"model": {}, "class_names": list(names)}
        return {"model": {"num_classes": count, "use_encoder_pooler": True}}
    if _WORDS not in tensors or "cls/squad/output_bias" in tensors:
        return {"model": {}}
    config = weights.config
    head = {"name": "next_sentence", "inner_dim": config.hidden_size, "num_classes": 2}
    heads = [head | {"activation": "tanh"}] if f"{_NEXT_SENTENCE}output_bias" in tensors else []
    activation = config.transform_act or config.hidden_act
    return {"model": {"mlm_activation": activation, "cls_heads": heads}}


def _build(task: JsonObject, tensors: Tensors) -> tuple[Any, str]:
    """The model, and our scope for the weights of its last layer."""
    # The import would switch the process's `tf.keras` to Keras 2.
    with mock.patch.dict(os.environ):
        from official.modeling import tf_utils
        from official.nlp.configs import encoders
        from official.nlp.modeling import layers, models

    values = task["model"]
    encoder = encoders.build_encoder(encoders.EncoderConfig(values["encoder"]))
    if "class_names" in task:
        return models.BertTokenClassifier(encoder, len(task["class_names"])), ""
    if "num_classes" in values:
        return models.BertClassifier(encoder, values["num_classes"]), ""
    if "cls/squad/output_bias" in tensors:
        return models.BertSpanLabeler(encoder), "cls/squad/"
    if "cls_heads" not in values:
        return encoder, ""
    heads = [layers.ClassificationHead(**head) for head in values["cls_heads"]]
    activation = tf_utils.get_activation(values["mlm_activation"])
    model = models.BertPretrainerV2(encoder, activation, classification_heads=heads)
    with warnings.catch_warnings(action="ignore"):  # Of an input that its encoder does not take.
        model(model.inputs)  # It makes its heads' weights.
    return model, _NEXT_SENTENCE
