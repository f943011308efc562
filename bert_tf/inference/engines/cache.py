"""Keeps converted models, under the fingerprint of all that decides their answers."""

import contextlib
import json
import os
import re
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.outputs import Folder

VERSION = 1  # Raise it when `network.py` writes another graph.
_KEPT_BYTES = 4 << 30


def folder() -> str:
    return storage.cache_folder("engines")


def path_of(predictor: ModelPredictor) -> str:
    """Its name has two digests: of the settings and the small weights, and of the large ones."""
    large = (w.numpy() for w in predictor.model.named_weights().values() if len(w.shape) > 1)
    return os.path.join(folder(), f"{_quick_digest(predictor)}-{digest(large)}")


def may_hold(predictor: ModelPredictor) -> bool:
    """It takes no time, where reading all the weights would."""
    with contextlib.suppress(OSError):
        if names := storage.names_in(folder()):
            return _quick_digest(predictor) in (name.partition("-")[0] for name in names)
    return False


def _quick_digest(predictor: ModelPredictor) -> str:
    weights, record = predictor.model.named_weights(), predictor.task.record()
    settings: list[Any] = [VERSION, predictor.model.encoder.config.to_dict(), list(weights)]
    settings += [record.name, record.settings, stored_tokenizers.identity(predictor.tokenizer)]
    small = (weight.numpy() for weight in weights.values() if len(weight.shape) <= 1)
    return digest([json.dumps(settings, sort_keys=True, default=str).encode(), *small])


def make_room(newest: str) -> None:
    """Removes the conversions that were used longest ago."""
    with contextlib.suppress(OSError):  # Another process may be doing the same.
        os.utime(newest)
        total = 0
        paths = filter(_is_conversion, (os.path.join(folder(), n) for n in os.listdir(folder())))
        for path in sorted(paths, key=os.path.getmtime, reverse=True):
            total += storage.size(path)
            if total > _KEPT_BYTES and path != newest:
                forget(path)


def forget(path: str) -> None:
    """BERT_TF_CACHE may name a folder that holds other things too."""
    if _is_conversion(path):
        cached, name = Folder(folder()), os.path.basename(path)
        cached.adopt([name])
        cached.remove(name)


def _is_conversion(path: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{16}-[0-9a-f]{16}", os.path.basename(path)))
