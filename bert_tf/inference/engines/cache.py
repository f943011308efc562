"""Keeps converted models, under the fingerprint of all that decides their answers."""

import contextlib
import json
import os
import re
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.inference.predictor import Predictor
from bert_tf.outputs import Folder

VERSION = 2  # Raise it when `bert_graph.py` writes another graph.
_KEPT_BYTES = 4 << 30


def folder() -> str:
    return storage.cache_folder("engines")


def path_of(predictor: Predictor) -> str:
    """Its name has two digests: of the settings and the small weights, and of the large ones."""
    weights = predictor.model.named_weights().values()
    large = (weight.numpy() for weight in weights if len(weight.shape) > 1)
    return os.path.join(folder(), f"{_quick_digest(predictor)}-{digest(large)}")


def may_hold(predictor: Predictor) -> bool:
    """A quick guess, which does not read the large weights."""
    try:
        names = storage.names_in(folder())
    except OSError:
        return False
    return bool(names) and _quick_digest(predictor) in (name.partition("-")[0] for name in names)


def _quick_digest(predictor: Predictor) -> str:
    weights = predictor.model.named_weights()
    record = predictor.task.record()
    settings: list[Any] = [VERSION, predictor.model.encoder.config.to_dict(), list(weights)]
    settings += [record.name, record.settings, stored_tokenizers.identity(predictor.tokenizer)]
    small = (weight.numpy() for weight in weights.values() if len(weight.shape) <= 1)
    return digest([json.dumps(settings, sort_keys=True, default=str).encode(), *small])


def make_room(newest: str) -> None:
    """Removes the conversions that were used longest ago."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        os.utime(newest)
        total = 0
        paths = [os.path.join(folder(), name) for name in os.listdir(folder())]
        paths = list(filter(_is_conversion, paths))
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            total += storage.size(path)
            if total > _KEPT_BYTES and path != newest:
                forget(path)


def forget(path: str) -> None:
    """BERT_TF_CACHE may name a folder that holds other things too."""
    if _is_conversion(path):
        cached = Folder(folder())
        name = os.path.basename(path)
        cached.adopt([name])
        cached.remove(name)


def _is_conversion(path: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{16}-[0-9a-f]{16}", os.path.basename(path)))
