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
from bert_tf.checkpoints.huggingface import stores
from bert_tf.checkpoints.huggingface.download import Repository, download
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
# The Hub's oldest models were named without an owner.
_OWNERS = {
    r"bert-(base|large)-[\w-]+": "google-bert",
    r"(xlm-)?roberta-(base|large)(-mnli|-finetuned-[\w-]+)?": "FacebookAI",
    r"roberta-(base|large)-openai-detector": "openai-community",
    r"distil(bert|roberta)-base[\w-]*": "distilbert",
    r"albert-(base|x*large)-v[12]": "albert",
    r"xlnet-(base|large)-cased": "xlnet",
    r"camembert-base": "almanach",
}
_PRESET = (
    r"(kaggle|hf)://.+"
    r"|(bert|roberta|xlm_roberta|distil_bert|albert|electra|deberta_v3)_\w+_(en|zh|multi)\w*"
)
_KERAS_WEIGHTS = ("model.weights.h5", "model.weights.json")
_ONE_FILE = r"[^.].*\.(pb|h5|hdf5|weights|safetensors|bin|pt|pth)"  # Each can hold a whole model.
_NO_WEIGHTS = r"(training_args|optimizer|scheduler|scaler|rng_state\w*)\.\w+"  # A Trainer's.
_UNREAD = {
    ".onnx": "bert-tf runs only its own ONNX exports",
    ".msgpack": "bert-tf does not read Flax's weights",
    ".gguf": "bert-tf does not read GGUF",
    ".tflite": "bert-tf does not read TF Lite",
    ".pdparams": "bert-tf does not read Paddle's weights",
    ".keras": "a .keras file opens in Python, with keras.saving.load_model",
}


class Location(NamedTuple):
    folder: str  # Where the config and the vocabulary would be.
    format: str  # A key of `folder.FORMATS`.
    path: str  # A checkpoint's prefix, or the file of the weights or of the graph.
    is_release: bool = False  # Named as one of Google's, wherever the weights are kept.

    @property
    def prefix(self) -> str | None:
        return self.path if self.format == "checkpoint" else None

    @property
    def is_of_transformers(self) -> bool:
        return self.format in ("huggingface", "adapter")


def locate(name: str) -> Location:
    if is_preset(name):
        return Location(name, "keras_nlp", name)
    repository = repository_of(name)
    if repository:
        is_release = _release_repository(name.partition("@")[0]) is not None
        path = download(repository, is_release)
        if is_release:
            return _file(path)._replace(is_release=True)
        return _of_transformers(os.path.dirname(path)) or _file(path)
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
    for file in storage.names_in(name):
        _refuse_unread(os.path.join(name, file))
    raise UserError(
        f"{name} holds no TensorFlow checkpoint (*.index), no SavedModel or frozen graph (*.pb) "
        "and no file of weights (*.safetensors, *.bin, *.h5). Name the folder that does."
    )


def _refuse_unread(path: str) -> None:
    reason = _UNREAD.get(os.path.splitext(path)[1])
    if reason and storage.exists(path):
        raise UserError(f"{path}: {reason}. Name the model that this file was made from.")


def _of_transformers(folder: str) -> Location | None:
    adapter = os.path.join(folder, stores.ADAPTER_CONFIG)
    if storage.exists(adapter):
        return Location(folder, "adapter", adapter)
    path = stores.find(folder)
    return Location(folder, "huggingface", path) if path else None


def _in_folder(folder: str) -> Location | None:
    prefix = newest_checkpoint(folder)
    if prefix:
        return Location(folder, "checkpoint", prefix)
    names = storage.names_in(folder)
    if stores.SAFETENSORS not in names and any(name in names for name in _KERAS_WEIGHTS):
        return Location(folder, "keras_nlp", folder)
    location = _of_transformers(folder)
    if location:
        return location
    if SAVED_MODEL in names:
        return _file(os.path.join(folder, SAVED_MODEL))
    files = [n for n in names if re.fullmatch(_ONE_FILE, n) and not re.fullmatch(_NO_WEIGHTS, n)]
    files = [name for name in files if name.endswith(".pb")] or files
    if len(files) > 1:
        raise UserError(f"{folder} holds several models: {', '.join(files)}. Name one of them.")
    return _file(os.path.join(folder, files[0])) if files else None


def _file(path: str) -> Location:
    folder = os.path.dirname(path) or "."
    name = os.path.basename(path)
    if storage.exists(f"{path}.index"):  # A checkpoint's prefix may end in anything.
        return Location(folder, "checkpoint", path)
    _refuse_unread(path)
    if name in (stores.ADAPTER_CONFIG, *stores.ADAPTER_FILES):
        return Location(folder, "adapter", path)
    if name in stores.WEIGHT_FILES or name.endswith(stores.ENDINGS):
        return Location(folder, "huggingface", path)
    if name in _KERAS_WEIGHTS:
        return Location(folder, "keras_nlp", folder)
    if name.endswith((".h5", ".hdf5", ".weights")):  # bert4keras's examples use the last.
        return Location(folder, "h5", path)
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


def repository_of(name: str) -> Repository | None:
    """The Hugging Face repository that `name` stands for, or None for a preset or a path."""
    if is_preset(name) or storage.exists(name) or storage.exists(f"{_prefix_of(name)}.index"):
        return None
    model, _, revision = name.partition("@")
    owner = next((owner for names, owner in _OWNERS.items() if re.fullmatch(names, model)), None)
    known = f"{owner}/{model}" if owner else _release_repository(model)
    is_file = re.search(r"\.ckpt|\.zip$", model) or re.fullmatch(_ONE_FILE, model)
    is_path = is_file or os.path.isdir(os.path.dirname(model))
    is_id = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model) and not is_path
    if (known or is_id) and re.fullmatch(r"|\w[\w.-]*(/\w[\w.-]*)*", revision):
        return Repository(known or model, revision or None)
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
