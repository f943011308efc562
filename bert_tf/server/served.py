"""One version of a model, as a server holds it."""

import functools
import os
import tempfile
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.export.options import DEFAULT_NAME, ServerOptions
from bert_tf.inference import versions
from bert_tf.inference.interface import Arrays, Predictor
from bert_tf.inference.opening import open_export
from bert_tf.readers.example import Example
from bert_tf.server import signatures
from bert_tf.server.batcher import Batcher
from bert_tf.server.signatures import Signature, as_bytes, text_inputs

_WARM_UP = Example("Warm up, 预热。", "Warm up.")


class Served(Predictor):
    """As a predictor, it sends its texts through the server's batches."""

    def __init__(
        self, predictor: Predictor, own: dict[str, Signature], batcher: Batcher, path: str
    ) -> None:
        self.predictor, self.task, self._own, self._batcher = (
            predictor,
            predictor.task,
            own,
            batcher,
        )
        self.path, folder = path, os.path.basename(path.rstrip("/"))
        self.version = int(folder) if folder.isdecimal() else 1

    @property
    def name(self) -> str:
        metadata = versions.read_metadata(self.path)
        return (metadata and metadata.model_name) or DEFAULT_NAME

    @property
    def record(self) -> TaskRecord:
        """The task's name and settings: its labels, thresholds and length."""
        return self.task.record()

    @property
    def names(self) -> Sequence[str]:
        """Of the signatures."""
        return list(self._own)

    @property
    def takes_text(self) -> bool:
        """Whether `serving_default` takes raw text, and nothing else."""
        default = self._own.get("serving_default")
        return default is not None and {*default.inputs} == {*text_inputs(self.task.takes_pairs)}

    def signature(self, name: str) -> Signature | None:
        return self._own.get(name)

    def signature_defs(self) -> dict[str, Any]:
        answers = self.answer([_WARM_UP], 1)
        outputs = {"serving_default": answers}
        if "classify" in self._own:
            outputs["classify"] = signatures.as_classes(answers)
        return {name: signatures.described(self._own[name], outputs[name]) for name in self._own}

    def run(self, signature: Signature, inputs: Arrays) -> Arrays:
        return dict(self._batcher.run(signature, inputs))

    def answer(self, examples: Sequence[Example], batch_size: int) -> Arrays:
        if not self.takes_text:
            return self.predictor.answer(examples, batch_size)
        texts = np.array([(as_bytes(e.text), as_bytes(e.pair or "")) for e in examples], object)
        names = text_inputs(self.task.takes_pairs)
        return self.run(self._own["serving_default"], dict(zip(names, texts.T, strict=False)))

    @property
    def separators(self) -> int:
        return self.predictor.separators

    def ids_of(self, texts: Sequence[str]) -> list[list[int]]:
        return self.predictor.ids_of(texts)


class _SavedModel(Served):
    def __init__(self, path: str, batcher: Batcher, engine: str = "auto") -> None:
        from google.protobuf import json_format
        from tensorflow.core.protobuf import saved_model_pb2

        predictor: Any = open_export(path, engine)
        own = {n: signatures.of_function(f) for n, f in predictor.module.signatures.items()}
        super().__init__(predictor, own, batcher, path)
        saved = storage.read_bytes(os.path.join(path, versions.SAVED_MODEL))
        (graph, *_) = saved_model_pb2.SavedModel.FromString(saved).meta_graphs
        self._defs = {
            name: json_format.MessageToDict(signature, preserving_proto_field_name=True)
            for name, signature in graph.signature_def.items()
        }

    def signature_defs(self) -> dict[str, Any]:
        return self._defs


class _RunFolder(Served):
    """Texts go to the predictor. The first request for anything else makes a SavedModel."""

    def __init__(self, options: ServerOptions, batcher: Batcher) -> None:
        from bert_tf.inference.engines.accelerated import on_engine
        from bert_tf.inference.run_folders import open_to_serve

        self._model = open_to_serve(options.model_dir)
        predictor = on_engine(self._model, options.engine, at_once=True)
        super().__init__(predictor, signatures.of_predictor(predictor), batcher, options.model_dir)
        self.version, self._exporting = 1, threading.Lock()

    @property
    def name(self) -> str:
        return DEFAULT_NAME

    @property
    def names(self) -> Sequence[str]:
        return [*self._own, "token_ids", "embed"]

    def signature(self, name: str) -> Signature | None:
        if name in self._own or name not in self.names:
            return self._own.get(name)
        with self._exporting:
            return self._exported.signature(name)

    def signature_defs(self) -> dict[str, Any]:
        with self._exporting:
            return self._exported.signature_defs()

    @functools.cached_property
    def _exported(self) -> Served:
        from bert_tf.export.exporting import write_version

        with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
            return _SavedModel(write_version(self._model, scratch), self._batcher)


def open_served(version_dir: str | None, options: ServerOptions, batcher: Batcher) -> Served:
    """A version of an export; or with None, the run folder of the options. It is warmed up."""
    served: Served
    if version_dir is None:
        served = _RunFolder(options, batcher)
    elif versions.format_of(version_dir) == versions.SAVED_MODEL:
        served = _SavedModel(version_dir, batcher, options.engine)
    else:
        predictor = open_export(version_dir, options.engine)
        served = Served(predictor, signatures.of_predictor(predictor), batcher, version_dir)
    if served.takes_text:
        served.answer([_WARM_UP], 1)
    return served
