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
_MINIATURE = r"uncased_L-(2|4|6|8|10|12)_H-(128_A-2|256_A-4|512_A-8|768_A-12)"
_PRESET = r"(kaggle|hf)://.+|(bert|roberta|xlm_roberta|distil_bert|albert|electra|deberta_v3)_\w+_(en|zh|multi)\w*"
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
    if repository := repository_of(name):
        is_release = _release_repository(name) is not None
        return _file(os.path.join(download(repository, is_release), SAFETENSORS), is_release)
    if name.lower().endswith(".zip") and not storage.is_folder(name):
        return _unpack(name)
    if not storage.is_folder(name):
        if os.path.basename(name) != "checkpoint":
            return _file(name)
        name = os.path.dirname(name) or "."
    # An Estimator exports each version to a numbered folder.
    numbers = sorted(filter(str.isdecimal, storage.names_in(name)), key=int)
    for folder in (name, *(os.path.join(name, number) for number in numbers[-1:])):
        if location := _in_folder(folder):
            return location
    raise UserError(
        f"{name} holds no TensorFlow checkpoint (*.index), no SavedModel or frozen graph (*.pb) "
        f"and no {SAFETENSORS}. Name the folder that does. Pickled PyTorch weights are never "
        "loaded: save them as safetensors."
    )


def _in_folder(folder: str) -> Location | None:
    if prefix := newest_checkpoint(folder):
        return Location(folder, "checkpoint", prefix)
    names = storage.names_in(folder)
    if SAFETENSORS not in names and any(name in names for name in _KERAS_WEIGHTS):
        return Location(folder, "keras_nlp", folder)
    found = [name for name in (SAFETENSORS, SAVED_MODEL) if name in names][:1]
    found = found or [name for name in names if re.fullmatch(r"[^.].*\.pb", name)]
    if len(found) > 1:
        raise UserError(f"{folder} holds several graphs: {', '.join(found)}. Name one of them.")
    return _file(os.path.join(folder, found[0])) if found else None


def _file(path: str, is_release: bool = False) -> Location:
    folder, name = os.path.dirname(path) or ".", os.path.basename(path)
    if name == SAFETENSORS:
        return Location(folder, "huggingface", path, is_release)
    if name.endswith(".pb"):
        path = os.path.join(folder, SAVED_MODEL) if name == "tfhub_module.pb" else path
        places = (os.path.join(folder, name) for name in ("assets", "assets.extra"))
        has_vocabulary = (p for p in places if storage.exists(os.path.join(p, "vocab.txt")))
        return Location(next(has_vocabulary, folder), "graph", path)
    return Location(folder, "checkpoint", _prefix_of(path))


def is_preset(name: str) -> bool:
    """Whether keras-nlp is to fetch it."""
    return bool(re.fullmatch(_PRESET, name)) and ("://" in name or not storage.exists(name))


def repository_of(name: str) -> str | None:
    """The Hugging Face repository that `name` stands for, or None for a preset or a path."""
    if is_preset(name) or storage.exists(name) or storage.exists(f"{_prefix_of(name)}.index"):
        return None
    if repository := _release_repository(name):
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
        if named and (prefix := os.path.join(folder, named[1])) in prefixes:
            return prefix
        if named:
            logging.warning("%s is missing. Using %s.", prefix, prefixes[-1])
    return prefixes[-1] if prefixes else None


def checkpoints_in(folder: str) -> list[str]:
    """The folder's checkpoint prefixes, by rising step."""
    names = [name for name in storage.names_in(folder) if re.fullmatch(r"[^.].*\.index", name)]
    names.sort(key=lambda name: int(re.findall(r"\d+", "0 " + name)[-1]))
    return [os.path.join(folder, name.removesuffix(".index")) for name in names]


def _release_repository(name: str) -> str | None:
    return RELEASES.get(name, f"google/bert_{name}" if re.fullmatch(_MINIATURE, name) else None)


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
        if location := _in_folder(folder):
            return location
    raise UserError(f"{path} holds no checkpoint. Give the zip of a BERT release.")
