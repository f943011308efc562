"""The functions that `bert_tf` exports. Their keyword options are the commands' flags."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from bert_tf.data.example import Example
from bert_tf.errors import UserError
from bert_tf.inference.predictor import Predictor
from bert_tf.model.encoder import Encoder
from bert_tf.model.folder import open_source
from bert_tf.model.options import ModelOptions
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.workflows import classifier
from bert_tf.workflows.jobs import ClassifierJob, LoadJob
from bert_tf.workflows.predict import open_model

Path = str | os.PathLike[str]


def fine_tune(
    init_checkpoint: Path,
    output_dir: Path,
    *,
    train: Sequence[Example] = (),
    dev: Sequence[Example] = (),
    **options: Any,
) -> Predictor:
    """Trains a classifier as `run_classifier` does, on Examples or on the files in `options`."""
    given = {split: examples for split, examples in (("train", train), ("dev", dev)) if examples}
    steps = {"do_train": True, "do_predict": "test_file" in options}
    values = _flags(steps | options, init_checkpoint=init_checkpoint, output_dir=output_dir)
    has_dev = bool(dev) or "dev" in ClassifierJob.of(values).splits()
    return classifier.run(ClassifierJob.of({"do_eval": has_dev, **values}), given)


def load(model: Path, **options: Any) -> Predictor:
    """Opens a trained model: a run folder, a checkpoint, an export, or a Hugging Face model."""
    return open_model(LoadJob.of(_flags(options, model_dir=model)))[0]


def load_encoder(model: Path, *, bert_config_file: Path | None = None, **layer: Any) -> Encoder:
    """The network of any checkpoint as a Keras layer. `layer` goes to `Encoder`."""
    values = _flags({}, init_checkpoint=model, bert_config_file=bert_config_file)
    source = open_source(ModelOptions(**values))
    encoder = Encoder(source.config, **layer)
    source.fill(encoder)
    return encoder


def load_tokenizer(model: Path, **options: Any) -> Tokenizer:
    """The tokenizer that a model was trained with, casing included."""
    return open_source(ModelOptions(**_flags(options, init_checkpoint=model))).require_tokenizer()


def _flags(options: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    if isinstance(options.get("labels"), str):
        raise UserError('labels must be a list, such as ["no", "yes"].')
    if options.get("tpu_dry_run"):
        raise UserError("A dry run gives no model. Add --tpu_dry_run to a command instead.")
    values = {**options, **named}
    return {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in values.items()}
