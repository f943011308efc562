"""Finds the files that a command's flags make it read, so that no output can take their place."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.outputs import Inputs
from bert_tf.readers.options import FileOptions
from bert_tf.readers.sources import Source
from bert_tf.readers.splits import find_split

MODEL_FLAGS = ("init_checkpoint", "model_dir", "teacher")
_PATH_FLAGS = re.compile(r"(?!output_).*_file|labels|like|head|processor")
# A model's folder may also hold results, which a later command may write again.
_MODEL_FILES = re.compile(
    r".*\.(index|meta|data-\d+-of-\d+|safetensors|bin|pth?|h5|hdf5|weights|pb|onnx|model)"
    r"|checkpoint|bert_tf\.json|params\.yaml|.*\.index\.json"
    r"|(vocab|merges)\.txt|(.*config.*|vocab|tokenizer|modules|.*tokens.*)\.json"
    r"|variables|assets(\.extra)?|\d+(_\w+)?"
)


def inputs_of(typed: Mapping[str, Any]) -> Inputs:
    paths: list[str] = []
    for name, value in typed.items():
        if isinstance(value, list | tuple) and len(value) == 1:  # --labels may name a file.
            value = value[0]
        if isinstance(value, Source):
            value = value.path  # Rows in Python have none, whatever they are called.
        if not isinstance(value, str) or not value:
            continue
        if name in MODEL_FLAGS:
            paths += _model_files(value, typed.get("output_dir"), bool(typed.get("overwrite")))
        elif _PATH_FLAGS.fullmatch(name):
            paths += _files(value)
    if typed.get("data_dir"):
        for split in ("train", "dev", "test"):
            with contextlib.suppress(UserError):  # If the split is wanted, its reader says why not.
                found = find_split(split, FileOptions.pick(typed))
                if isinstance(found, str):
                    paths.append(found)
    with contextlib.suppress(OSError):
        if stat.S_ISREG(os.fstat(0).st_mode):  # As in `predict < rows.csv`.
            paths.append("/dev/fd/0")
    return Inputs(paths)


def _files(value: str) -> list[str]:
    """A path, some globs, or SCRIPT.py:CLASS."""
    value = re.sub(r"(?<=\.py)(:\w+|\s+--).*", "", value)
    with contextlib.suppress(UserError):
        return [value] if storage.exists(value) else storage.matching(value)
    return []


def _model_files(name: str, output_dir: str | None, overwrites: bool) -> Iterator[str]:
    """A run that names its own folder goes on there, so that folder is no input."""
    if name.startswith(("hf://", "kaggle://")):
        return
    folder = name
    prefix = None
    if not storage.is_folder(name):
        if storage.exists(name):
            yield name
        folder, prefix = os.path.split(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", name))
        if not (storage.exists(name) or storage.exists(os.path.join(folder, f"{prefix}.index"))):
            return  # It is downloaded by its name.
    folder = folder or "."
    is_the_run = output_dir and storage.real_path(folder) == storage.real_path(output_dir)
    for file in filter(_MODEL_FILES.fullmatch, storage.names_in(folder)):
        is_named = prefix is not None and file.startswith(f"{prefix}.")
        if is_named or overwrites or not is_the_run:
            yield os.path.join(folder, file)
