"""Turns whatever a user calls a model into the place and the format of its weights."""

import atexit
import os
import re
import tempfile
import zipfile
import zlib
from typing import NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.huggingface.download import SAFETENSORS, download
from bert_tf.errors import UserError

MAX_UNPACKED_BYTES = 20 << 30
SAVED_MODEL = "saved_model.pb"
RELEASES = {
    "uncased_L-12_H-768_A-12": "google-bert/bert-base-uncased",
    "uncased_L-24_H-1024_A-16": "google-bert/bert-large-uncased",
    "cased_L-12_H-768_A-12": "google-bert/bert-base-cased",
    "cased_L-24_H-1024_A-16": "google-bert/bert-large-cased",
    "wwm_uncased_L-24_H-1024_A-16": "google-bert/bert-large-uncased-whole-word-masking",
    "wwm_cased_L-24_H-1024_A-16": "google-bert/bert-large-cased-whole-word-masking",
    "multilingual_L-12_H-768_A-12": "google-bert/bert-base-multilingual-uncased",
    "multi_cased_L-12_H-768_A-12": "google-bert/bert-base-multilingual-cased",
    "chinese_L-12_H-768_A-12": "google-bert/bert-base-chinese",
}
# Google's small BERTs.
_MINIATURE = r"uncased_L-(2|4|6|8|10|12)_H-(128_A-2|256_A-4|512_A-8|768_A-12)"
_PRESET = (
    r"(kaggle|hf)://.+"
    r"|(bert|roberta|xlm_roberta|distil_bert|albert|electra|deberta_v3)_\w+_(en|zh|multi)\w*"
)
_KERAS_WEIGHTS = ("model.weights.h5", "model.weights.json")


class Location(NamedTuple):
    folder: str  # Where the config and the vocabulary would be.
    format: str  # A key of `folder.FORMATS`.
    path: str  # A checkpoint's prefix, or the file of the weights or of the graph.
    is_release: bool = False  # Named as one of Google's, wherever the weights are kept.

    @property
    def prefix(self) -> str | None:
        return self.path if self.format == "checkpoint" else None


def locate(name: str) -> Location:
    if is_preset(name):
        return Location(name, "keras_nlp", name)
    repository = repository_of(name)
    if repository:
        is_release = _release_repository(name) is not None
        return _file(os.path.join(download(repository, is_release), SAFETENSORS), is_release)
    if name.lower().endswith(".zip") and not storage.is_folder(name):
        return _unpack(name)
    if not storage.is_folder(name):
        if os.path.basename(name) != "checkpoint":
            return _file(name)
        name = os.path.dirname(name) or "."
    # An Estimator exports each version to a numbered folder, of which we try the newest.
    numbers = sorted(filter(str.isdecimal, storage.names_in(name)), key=int)
    for folder in (name, *(os.path.join(name, number) for number in numbers[-1:])):
        location = _in_folder(folder)
        if location:
            return location
    raise UserError(
        f"{name} holds no TensorFlow checkpoint (*.index), no SavedModel or frozen graph (*.pb) "
        f"and no {SAFETENSORS}. Name the folder that does. Pickled PyTorch weights are never "
        "loaded: save them as safetensors."
    )


def _in_folder(folder: str) -> Location | None:
    prefix = newest_checkpoint(folder)
    if prefix:
        return Location(folder, "checkpoint", prefix)
    names = storage.names_in(folder)
    if SAFETENSORS not in names and any(name in names for name in _KERAS_WEIGHTS):
        return Location(folder, "keras_nlp", folder)
    for name in (SAFETENSORS, SAVED_MODEL):
        if name in names:
            return _file(os.path.join(folder, name))
    graphs = [name for name in names if re.fullmatch(r"[^.].*\.pb", name)]
    if len(graphs) > 1:
        raise UserError(f"{folder} holds several graphs: {', '.join(graphs)}. Name one of them.")
    return _file(os.path.join(folder, graphs[0])) if graphs else None


def _file(path: str, is_release: bool = False) -> Location:
    folder = os.path.dirname(path) or "."
    name = os.path.basename(path)
    if name == SAFETENSORS:
        return Location(folder, "huggingface", path, is_release)
    if name.endswith(".pb"):
        if name == "tfhub_module.pb":
            path = os.path.join(folder, SAVED_MODEL)
        for assets in ("assets", "assets.extra"):
            if storage.exists(os.path.join(folder, assets, "vocab.txt")):
                return Location(os.path.join(folder, assets), "graph", path)
        return Location(folder, "graph", path)
    return Location(folder, "checkpoint", _prefix_of(path))


def is_preset(name: str) -> bool:
    """Whether keras-nlp is to fetch it."""
    return bool(re.fullmatch(_PRESET, name)) and ("://" in name or not storage.exists(name))


def repository_of(name: str) -> str | None:
    """The Hugging Face repository that `name` stands for, or None for a preset or a path."""
    if is_preset(name) or storage.exists(name) or storage.exists(f"{_prefix_of(name)}.index"):
        return None
    repository = _release_repository(name)
    if repository:
        return repository
    if re.fullmatch(r"bert-(base|large)-[\w-]+", name):
        return f"google-bert/{name}"
    is_path = re.search(r"\.ckpt|\.(zip|pb)$", name) or os.path.isdir(os.path.dirname(name))
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not is_path:
        return name
    raise UserError(
        f"{name}: no such checkpoint, folder or zip. Check the path, or give a release name such "
        "as uncased_L-12_H-768_A-12, or a Hugging Face id."
    )


def newest_checkpoint(folder: str) -> str | None:
    """The prefix that the folder's `checkpoint` file names, or else the one of the latest step."""
    prefixes = checkpoints_in(folder)
    state = os.path.join(folder, "checkpoint")
    if prefixes and storage.exists(state):
        text = storage.read_bytes(state).decode(errors="replace")
        # Only the last part counts, so that a folder still opens after it has been moved.
        named = re.match(r'model_checkpoint_path: "(?:.*[/\\])?(.*)"', text)
        if named:
            prefix = os.path.join(folder, named[1])
            if prefix in prefixes:
                return prefix
            logging.warning("%s is missing. Using %s.", prefix, prefixes[-1])
    return prefixes[-1] if prefixes else None


def checkpoints_in(folder: str) -> list[str]:
    """The folder's checkpoint prefixes, by rising step."""
    names = [name for name in storage.names_in(folder) if re.fullmatch(r"[^.].*\.index", name)]
    names.sort(key=_step_in)
    return [os.path.join(folder, name.removesuffix(".index")) for name in names]


def _step_in(name: str) -> int:
    numbers = re.findall(r"\d+", name)
    return int(numbers[-1]) if numbers else 0


def _release_repository(name: str) -> str | None:
    if name in RELEASES:  # Base has a miniature's name too, but a repository of its own.
        return RELEASES[name]
    return f"google/bert_{name}" if re.fullmatch(_MINIATURE, name) else None


def _prefix_of(path: str) -> str:
    return re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path)


def _unpack(path: str) -> Location:
    """Unpacks a zip until the process ends, and finds the weights in it."""
    scratch = tempfile.TemporaryDirectory(prefix="bert-tf-")
    atexit.register(scratch.cleanup)
    try:
        with storage.open_bytes(path) as file, zipfile.ZipFile(file) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise UserError(
                    f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB. If it really is a "
                    "model, unpack it yourself and name the folder."
                )
            archive.extractall(scratch.name)  # Drops "/" and ".." from the names.
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is not a whole zip file ({error}). Download it again.") from None
    for folder, _, _ in os.walk(scratch.name):
        location = _in_folder(folder)
        if location:
            return location
    raise UserError(f"{path} holds no checkpoint. Give the zip of a BERT release.")
