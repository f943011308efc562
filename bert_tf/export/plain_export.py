"""Exports a model as a plain folder, which is opened again and compared before it gets its name."""

import collections
import dataclasses

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints import plain_folders
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.export import verify
from bert_tf.export.options import FormatOptions
from bert_tf.export.scoring import check_score
from bert_tf.inference.engines.keras_model import build_predictor
from bert_tf.inference.equivalence import Exam, mismatch
from bert_tf.inference.predictor import Predictor
from bert_tf.model.names import POOLER
from bert_tf.runtime.devices import connect
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.table import has_head, resolve_trained, trained_for
from bert_tf.tasks.task import Examples, Task

_MAX_TOKENS = 128  # Of a text, where only the encoder is asked.


def write(
    weights: SavedWeights, chosen: Task | None, path: str, form: FormatOptions, dev: Examples
) -> None:
    """`chosen` is the task as flags have set it. Without it, the model stays as it is."""
    storage.require_empty(path)
    predictor = None
    if chosen:
        predictor = build_predictor(weights, chosen, connect())
        weights = _with_task_of(predictor, weights)
    else:
        weights.check_supported()
        weights = _with_trained_length(weights)
        if weights.tokenizer:
            predictor = build_predictor(weights, _task_of(weights), connect())

    def check(draft: str, written: SavedWeights) -> None:
        opened = open_weights(ModelOptions(init_checkpoint=draft))
        _check_weights(opened, written)
        if predictor:
            has_own_code = "head" in vars(predictor.task)  # No folder stores that.
            task = predictor.task if has_own_code else _task_of(opened)
            _check_settings(task, predictor.task)
            export = build_predictor(_to_be_checked(opened), task, connect())
            verify.check(Exam(predictor), export)
            if dev:
                check_score(predictor, export, draft, dev, form.max_score_drop)

    encoder = predictor.model.encoder if predictor else weights.build_encoder()
    plain_folders.write(str(form.format), weights, encoder, path, check)


def _with_task_of(predictor: Predictor, weights: SavedWeights) -> SavedWeights:
    """Its head alone is kept, since other tools would take another for the model's task."""
    head = {name: weights.tensors[name] for name in predictor.model.head.named_weights()}
    metadata = dataclasses.replace(weights.metadata, task=predictor.task.record())
    return dataclasses.replace(weights, tensors=head, metadata=metadata)


def _with_trained_length(weights: SavedWeights) -> SavedWeights:
    """A run of Google's BERT code shows its length only in files that stay behind."""
    task_type = trained_for(weights, {})
    if not (weights.trained_length and has_head(task_type, weights, {})):
        return weights
    task = weights.metadata.task or TaskRecord(task_type.name)
    settings = {"max_seq_length": weights.trained_length, **task.settings}
    metadata = dataclasses.replace(
        weights.metadata, task=dataclasses.replace(task, settings=settings)
    )
    return dataclasses.replace(weights, metadata=metadata)


def _to_be_checked(opened: SavedWeights) -> SavedWeights:
    """A pooler that the format has left out needs no warning: zeros show if a head reads it."""
    size = opened.config.hidden_size
    zeros = {"kernel": np.zeros((size, size), np.float32), "bias": np.zeros(size, np.float32)}
    if opened.config.is_modern:
        zeros = {"kernel": zeros["kernel"], "LayerNorm/gamma": zeros["bias"]}
    pooler = {f"{POOLER}/{name}": value for name, value in zeros.items()}
    return dataclasses.replace(
        opened,
        origin="the export",
        tensors=collections.ChainMap(opened.tensors, pooler),  # type: ignore[arg-type]
        metadata=dataclasses.replace(opened.metadata, has_pooler=None),
    )


def _task_of(weights: SavedWeights) -> Task:
    """The one that the folder answers with, given no flags.

    Some heads cannot answer without flags, for their labels or their code. Then the encoder gives
    vectors, and the head is compared weight by weight.
    """
    try:
        return resolve_trained(trained_for(weights, {}), weights, {})
    except UserError:
        return Embedding(min(_MAX_TOKENS, weights.config.max_position_embeddings))


def _check_settings(found: Task, task: Task) -> None:
    """Sample texts may not show that a threshold is lost."""
    if found.name != task.name:
        raise mismatch("the task")
    ours = task.record().settings
    theirs = found.record().settings
    # A temperature may have gone into the weights. The probabilities show whether it is right.
    for name in sorted({*ours, *theirs} - {"temperature", "head_dropout"}):
        if ours.get(name) != theirs.get(name):
            raise mismatch(f"the setting {name}")


def _check_weights(opened: SavedWeights, written: SavedWeights) -> None:
    """Those that the sample texts may not reach. Without a tokenizer, they reach none."""
    for name, value in written.tensors.items():
        if not np.isfinite(value).all():
            raise UserError(
                f"{written.origin} has NaN or infinity in {name}, so it was not exported. If its "
                "training diverged, train it again with a lower --learning_rate."
            )
        is_reached = written.tokenizer and name.startswith("bert/") and not name.startswith(POOLER)
        if is_reached:
            continue
        if name in opened.tensors:
            is_kept = np.array_equal(opened.tensors[name], value)
        else:  # Some formats have no place for the pooler, or for the heads of pre-training.
            is_kept = not name.startswith(plain_folders.TASK_HEADS)
        if not is_kept:
            raise mismatch(f"the weight {name}")
