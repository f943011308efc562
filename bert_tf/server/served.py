"""One version of a model, as a server holds it: a predictor, and the signatures that ask it."""

import functools
import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from absl import logging
from google.protobuf import json_format

from bert_tf.inference import loading, versions
from bert_tf.inference.networks import Arrays
from bert_tf.inference.predictor import Predictor
from bert_tf.inference.signatures import (
    TEXTS,
    Signature,
    Spec,
    on_examples,
    text_columns,
    text_inputs,
)
from bert_tf.readers.example import Example
from bert_tf.server import tensors, tf_example
from bert_tf.server.batcher import Batcher
from bert_tf.server.messages import message
from bert_tf.server.options import ServerOptions

_WARM_UP = Example("Warm up, 预热。", "Warm up.")


class Served:
    """As it is, this serves an ONNX export. Its signatures are made from its predictor."""

    def __init__(self, predictor: Predictor, batcher: Batcher, path: str) -> None:
        self.predictor = predictor
        self.task = predictor.task
        self.path = path
        self._batcher = batcher
        self._signatures = _signatures_of(predictor)
        self._of_predictor = self._signatures["serving_default"]

    @functools.cached_property
    def version(self) -> int:
        folder = os.path.basename(self.path.rstrip("/"))
        return int(folder) if folder.isdecimal() else 1

    @property
    def signature_names(self) -> Sequence[str]:
        return list(self._signatures)

    @property
    def takes_text(self) -> bool:
        """Whether `serving_default` takes raw text, and nothing else."""
        default = self._signatures.get("serving_default")
        if default is None:
            return False
        return set(default.inputs) == set(text_inputs(self.task.takes_pairs))

    def signature(self, name: str) -> Signature | None:
        return self._signatures.get(name)

    def signature_defs(self) -> Any:
        """A `SignatureDefMap`."""
        answers = self.answer([_WARM_UP])
        outputs = {name: give(answers) for name, give in on_examples(self.task).items()}
        outputs["serving_default"] = answers
        defs = {name: _signature_def(self._signatures[name], outputs[name]) for name in outputs}
        return _signature_def_map(defs)

    def run(self, signature: Signature, inputs: Arrays) -> Arrays:
        return dict(self._batcher.run(signature, inputs))

    def answer(self, examples: Sequence[Example]) -> Arrays:
        """The predictor's answers. The work takes turns with the requests'."""
        signature = self._signatures["serving_default"] if self.takes_text else self._of_predictor
        return self.run(signature, text_columns(examples, self.task.takes_pairs))


class _SavedModel(Served):
    """It has signatures of its own."""

    def __init__(self, path: str, batcher: Batcher, engine: str = "auto") -> None:
        super().__init__(loading.open_export(path, engine), batcher, path)
        network: Any = self.predictor.network
        self._signatures = network.signatures
        self._signature_defs = _signature_def_map(network.signature_defs())

    def signature_defs(self) -> Any:
        return self._signature_defs


class _RunFolder(Served):
    """Texts go to the predictor. The first request for anything else makes a SavedModel."""

    version = 1

    def __init__(self, path: str, batcher: Batcher, engine: str) -> None:
        super().__init__(loading.open_to_serve(path, engine), batcher, path)
        self._exporting = threading.Lock()

    @property
    def signature_names(self) -> Sequence[str]:
        return [*self._signatures, "token_ids", "embed"]

    def signature(self, name: str) -> Signature | None:
        if name not in ("token_ids", "embed"):
            return super().signature(name)
        with self._exporting:
            return self._exported.signature(name)

    def signature_defs(self) -> Any:
        with self._exporting:
            return self._exported.signature_defs()

    @functools.cached_property
    def _exported(self) -> Served:
        from bert_tf.export import exporting

        logging.info(
            "Making a SavedModel, for the signatures that only it has. Such requests wait."
        )
        with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
            return _SavedModel(exporting.write_version(self.predictor, scratch), self._batcher)


def open_served(version_dir: str | None, options: ServerOptions, batcher: Batcher) -> Served:
    """A version of an export; or with None, the run folder of the options. It is warmed up."""
    served: Served
    if version_dir is None:
        served = _RunFolder(options.model_dir, batcher, options.engine)
    elif versions.format_of(version_dir) == versions.SAVED_MODEL:
        served = _SavedModel(version_dir, batcher, options.engine)
    else:
        served = Served(loading.open_export(version_dir, options.engine), batcher, version_dir)
    if served.takes_text:
        served.answer([_WARM_UP])
    return served


def _signatures_of(predictor: Predictor) -> dict[str, Signature]:
    """`serving_default` and those that take `tf.Example`s, as a SavedModel has them."""
    names = text_inputs(predictor.task.takes_pairs)

    def answer(inputs: Arrays) -> Arrays:
        columns = [[raw.decode(errors="ignore") for raw in inputs[name]] for name in names]
        examples = [Example(*row) for row in zip(*columns, strict=True)]
        return predictor.answer(examples)

    def answer_examples(give: Callable[[Arrays], Arrays], inputs: Arrays) -> Arrays:
        columns = {}
        for name in names:
            texts = [tf_example.text_in(serialized, name) for serialized in inputs["inputs"]]
            columns[name] = np.array(texts, object)
        return give(answer(columns))

    signatures = {"serving_default": Signature(dict.fromkeys(names, TEXTS), answer)}
    for name, give in on_examples(predictor.task).items():
        signatures[name] = Signature({"inputs": TEXTS}, functools.partial(answer_examples, give))
    return signatures


def _signature_def_map(defs: dict[str, Any]) -> Any:
    empty = message("SignatureDefMap")()
    return json_format.ParseDict({"signature_def": defs}, empty, ignore_unknown_fields=True)


def _signature_def(signature: Signature, outputs: Arrays) -> dict[str, Any]:
    """`outputs` are those of any request. Only their types and shapes are read."""
    specs = {name: Spec(array.dtype, (None, *array.shape[1:])) for name, array in outputs.items()}
    return {
        "inputs": {name: _tensor_info(name, spec) for name, spec in signature.inputs.items()},
        "outputs": {name: _tensor_info(name, spec) for name, spec in specs.items()},
        "method_name": "tensorflow/serving/predict",
    }


def _tensor_info(name: str, spec: Spec) -> dict[str, Any]:
    dtype = tensors.data_type(spec.dtype)
    sizes = [{"size": str(-1 if size is None else size)} for size in spec.shape or ()]
    return {"name": f"{name}:0", "dtype": dtype, "tensor_shape": {"dim": sizes}}
