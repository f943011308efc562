"""Writes a model as a plain folder for other tools: Google's, Hugging Face's and so on."""

import dataclasses
from collections.abc import Callable

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints import folder
from bert_tf.checkpoints.huggingface import writing as huggingface
from bert_tf.checkpoints.metadata import METADATA, Metadata, RunRecord
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import TASK_HEADS, without_slots
from bert_tf.checkpoints.tf2 import garden_export
from bert_tf.model.encoder import Encoder
from bert_tf.model.names import POOLER, SENTENCE_DENSE, encoder_weights

_HEADS = (*TASK_HEADS, "cls/", SENTENCE_DENSE)
_LAST_LAYER = ("output_weights", "output_bias")
# Settings that only bert-tf applies, each with the value at which it changes nothing.
_ONLY_OURS = {
    "thresholds": None,
    "temperature": None,
    "target_precision": None,
    "scope": None,
    "none_label": None,
    "truncation": "head",
    "prompt": None,
    "fillers": None,
    "version_2_with_negative": False,
    "null_score_diff_threshold": 0,
}
Check = Callable[[str, SavedWeights], None]  # Takes the draft folder, and what was written into it.


def write(form: str, weights: SavedWeights, encoder: Encoder, path: str, check: Check) -> None:
    """`encoder` has been built from the weights. Adam's slots and the step are not written."""
    storage.require_empty(path)
    tensors = {name: weight.numpy() for name, weight in encoder_weights(encoder).items()}
    has_pooler = weights.metadata.has_pooler is not False
    if not has_pooler:
        tensors = {name: value for name, value in tensors.items() if not name.startswith(POOLER)}
    heads = (n for n in without_slots(weights.tensors) if n.startswith(_HEADS))
    tensors |= {name: weights.tensors[name] for name in heads if "/decoder/" not in name}
    weights.check_unused(tensors, trains=False)
    stored = weights.metadata
    metadata = Metadata(
        stored.task,
        stored.run,
        has_pooler=None if has_pooler else False,
        provenance=stored.provenance,
    )
    weights = dataclasses.replace(weights, tensors=tensors, metadata=metadata)
    if form != "release":
        weights = _for_another_tool(weights)
    with storage.draft_folder(path) as draft:
        _WRITERS[form](draft, weights)
        check(draft, weights)
    logging.info("Wrote %s, after checking it against the model.", path)


def _for_another_tool(weights: SavedWeights) -> SavedWeights:
    """Without the run's record, and with the temperature in the last layer where that is exact."""
    task = weights.metadata.task
    tensors = weights.tensors
    columns = weights.metadata.columns
    settings = dict(task.settings) if task else {}
    # The logits of several windows are merged before the temperature applies.
    is_one_window = settings.get("truncation") != "sliding"
    if task and settings.get("temperature") and "output_bias" in tensors and is_one_window:
        temperature = settings.pop("temperature")
        tensors = {**tensors, **{name: tensors[name] / temperature for name in _LAST_LAYER}}
        task = dataclasses.replace(task, settings=settings)
    run = RunRecord(columns=columns) if columns else None
    metadata = Metadata(task, run, provenance=weights.metadata.provenance)
    return dataclasses.replace(weights, tensors=tensors, metadata=metadata)


def _warn_of_our_settings(tool: str, metadata: Metadata) -> None:
    settings = metadata.task.settings if metadata.task else {}
    names = [name for name, idle in _ONLY_OURS.items() if settings.get(name, idle) != idle]
    if names:
        logging.warning(
            f"bert-tf reads this model's {', '.join(names)} from the folder's {METADATA}. {tool} "
            "does not read that file, so it will answer otherwise unless your code does the same."
        )


def _hugging_face(path: str, weights: SavedWeights) -> None:
    tokenizer = weights.require_tokenizer()
    metadata = weights.metadata
    huggingface.write(path, weights.config, weights.tensors, tokenizer, metadata.task)
    huggingface.keep_settings(path, weights.config, tokenizer, metadata)
    _warn_of_our_settings("transformers", metadata)


def _keras_nlp(path: str, weights: SavedWeights) -> None:
    from bert_tf.checkpoints.keras_nlp import writing as keras_nlp  # It loads keras-nlp.

    tokenizer = weights.require_tokenizer()
    metadata = weights.metadata
    keras_nlp.write(path, weights.config, weights.tensors, tokenizer, metadata)
    _warn_of_our_settings("keras-nlp", metadata)


def _model_garden(path: str, weights: SavedWeights) -> None:
    garden_export.write(path, weights)
    _warn_of_our_settings("The Model Garden", weights.metadata)


_WRITERS = {
    "release": folder.write_release,
    "huggingface": _hugging_face,
    "keras_nlp": _keras_nlp,
    "model_garden": _model_garden,
}
