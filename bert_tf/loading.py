"""`bert_tf.load`. It stands apart from `api.py`, which imports TensorFlow."""

import os
from collections.abc import Mapping
from typing import Any

from bert_tf.commands import predict
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.inference.interface import Predictor
from bert_tf.inference.opening import open_model

Path = str | os.PathLike[str]


def load(model: Path, **options: Any) -> Predictor:
    """Opens a trained model: a run folder, a checkpoint, an export, or a Hugging Face model.

    `options` are the flags of `predict`, such as `engine="openvino"`.
    """
    flags = Flags(predict.MODEL_GROUPS, as_flags(options, model_dir=model))
    return open_model(*predict.build_options(flags))[0]


def as_flags(options: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    for name in ("labels", "label_words", "student_layers"):
        if isinstance(options.get(name), str):
            raise UserError(f"{name} must be a list, not a string.")
    if options.get("tpu_dry_run"):
        raise UserError("A dry run gives no model. Add --tpu_dry_run to a command instead.")
    values = {**options, **named}
    return {name: os.fspath(v) if isinstance(v, os.PathLike) else v for name, v in values.items()}
