"""An export folder holds numbered versions, as TF Serving expects."""

import os

from bert_tf import storage
from bert_tf.checkpoints.huggingface.stores import ADAPTER_CONFIG, WEIGHT_FILES
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.checkpoints.metadata import METADATA, Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Tokenizer

SAVED_MODEL = "saved_model.pb"
ONNX_MODEL = "model.onnx"
EXTRA_ASSETS = "assets.extra"
_OWN_WEIGHTS = {*WEIGHT_FILES, ADAPTER_CONFIG, "model.weights.h5"}  # The last is keras-nlp's.


def numbers_in(export_dir: str) -> list[int]:
    return sorted(int(name) for name in storage.names_in(export_dir) if name.isdecimal())


def format_of(version_dir: str) -> str | None:
    """SAVED_MODEL or ONNX_MODEL, or None if this is not an export."""
    names = storage.names_in(version_dir)
    return next((name for name in (SAVED_MODEL, ONNX_MODEL) if name in names), None)


def find(path: str) -> str | None:
    """The version that `path` is, or the newest one in it. That must be whole.

    A folder with weights of its own means those, which may be newer than an export inside it.
    """
    if checkpoints_in(path) or _OWN_WEIGHTS.intersection(storage.names_in(path)):
        return None
    if format_of(path):
        return path
    found = _versions_in(path)
    if not any(map(format_of, found)):
        return None
    if not is_whole(found[-1], ours=any(map(_has_metadata, found))):
        raise damaged(found[-1])
    return found[-1]


def damaged(version_dir: str) -> UserError:
    """An older version gives other answers, so it is named rather than used."""
    parent, name = os.path.split(version_dir.rstrip("/"))
    versions = _versions_in(parent) if name.isdecimal() else []
    older = [v for v in versions if int(os.path.basename(v)) < int(name) and is_whole(v)]
    other = f" The last whole version is --model_dir={older[-1]}." if older else ""
    return UserError(
        f"{version_dir} is incomplete, truncated or corrupt. Copy or export it again, or remove "
        f"it.{other}"
    )


def _versions_in(export_dir: str) -> list[str]:
    return [os.path.join(export_dir, str(number)) for number in numbers_in(export_dir)]


def _has_metadata(version_dir: str) -> bool:
    return storage.exists(os.path.join(version_dir, EXTRA_ASSETS, METADATA))


def is_whole(version_dir: str, ours: bool = False) -> bool:
    """An export of `ours` must have its metadata too."""
    if ours and not _has_metadata(version_dir):
        return False
    model_file = format_of(version_dir)
    if model_file == SAVED_MODEL:
        variables = storage.names_in(os.path.join(version_dir, "variables"))
        return len(variables) > 1  # An index, and the data.
    return model_file == ONNX_MODEL


def read_metadata(version_dir: str) -> Metadata | None:
    return Metadata.read(os.path.join(version_dir, EXTRA_ASSETS))


def check_folder(export_dir: str, wanted: str = SAVED_MODEL) -> None:
    """Refuses a folder that cannot take a new version of the `wanted` format."""
    if format_of(export_dir):
        raise UserError(f"{export_dir} is itself a version. Name the folder above it.")
    newest = next(filter(format_of, reversed(_versions_in(export_dir))), None)
    if newest and format_of(newest) != wanted:
        raise UserError(
            f"{newest} is in another format, and a server loads the newest version in a folder. "
            "Use a separate --export_dir."
        )


def require_metadata(version_dir: str) -> Metadata:
    metadata = read_metadata(version_dir)
    if not (metadata and metadata.task):
        raise UserError(
            f"{version_dir} was not exported by bert-tf. Run `bert-tf export` on the run."
        )
    return metadata


def tokenizer_in(folder: str, metadata: Metadata) -> Tokenizer:
    tokenizer = stored_tokenizers.read(folder, metadata, ModelOptions())
    if not tokenizer:
        raise UserError(f"{folder} lacks its vocabulary. Export the model again.")
    return tokenizer
