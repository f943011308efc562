"""Answers texts with an ONNX export. Nothing here loads TensorFlow."""

import io
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines import runtimes
from bert_tf.inference.engines.runtimes import ONNXRUNTIME, OPENVINO, Network
from bert_tf.inference.interface import Arrays, Predictor
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.table import rebuild
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import Features, by_example, count, model_inputs, pad, select

# Some token ids, and TensorFlow's outputs for them. Only a graph of `network.py` has this file.
REFERENCE = os.path.join(versions.EXTRA_ASSETS, "reference.npz")
_TOLERANCE = 1e-4
_BATCH_TOKENS = {ONNXRUNTIME: 512, OPENVINO: 2048}  # With the padding. Each is fastest with these.
_FEW_TOKENS = 1000  # A full chunk of a stream has more.


class _Unsuited(UserError):
    """The export is whole, but an engine does not run it rightly."""


class OnnxPredictor(Predictor):
    """With `one_job`, its first call shows all the work, so it loads only what that needs."""

    def __init__(self, path: str, engine: str = "auto", one_job: bool = False) -> None:
        self.path, self.metadata, self._is_auto = (
            path,
            versions.require_metadata(path),
            engine == "auto",
        )
        self.task = rebuild(self.metadata.task)  # type: ignore[arg-type]
        self.tokenizer = versions.tokenizer_in(path, self.metadata)
        self.columns = self.metadata.columns
        self.engine, self._for_few = self._fastest(one_job) if self._is_auto else (engine, engine)
        self._networks: dict[str, Network] = {}
        if not one_job:
            self._open(self.engine)
            self._open(self._for_few)

    def answer(self, examples: Sequence[Example], batch_size: int) -> Arrays:
        windows = encode(self.task, self.tokenizer, examples)
        return dict(self.task.decode(self.outputs(windows, batch_size), windows, examples))

    def outputs(self, windows: Features, batch_size: int) -> Arrays:
        """Those of the network, with a row for each window."""
        is_few = len(windows["input_ids"].values) < _FEW_TOKENS
        engine = self._open(self._for_few if is_few else self.engine, briefly=is_few)
        outputs: Arrays = {}
        for rows in batches(windows, batch_size, engine):
            for name, values in self._networks[engine](token_inputs(windows, rows)).items():
                if name not in outputs:
                    outputs[name] = np.empty((count(windows), *values.shape[1:]), values.dtype)
                outputs[name][rows] = values
        return outputs

    def _fastest(self, one_job: bool) -> tuple[str, str]:
        """For many tokens, and for few.

        OpenVINO starts more slowly, lacks kernels for dynamic int8, and compiles those of static
        int8 anew for each shape, which takes longer than one text does.
        """
        quantize, is_fused = self.metadata.quantize, storage.exists(self._file(REFERENCE))
        if quantize == "int8" or not (is_fused and runtimes.is_installed(OPENVINO)):
            return ONNXRUNTIME, ONNXRUNTIME
        return OPENVINO, ONNXRUNTIME if one_job or quantize == "static_int8" else OPENVINO

    def _open(self, engine: str, briefly: bool = False) -> str:
        """Returns the engine that is now ready: that one, or with `auto` perhaps the other."""
        if engine not in self._networks:
            try:
                self._networks[engine] = self._checked(self._load(engine, briefly), engine)
            except _Unsuited as error:
                if not self._is_auto or engine == ONNXRUNTIME:
                    raise
                self.engine = self._for_few = self._open(ONNXRUNTIME)
                logging.warning("Using ONNX Runtime. %s", error)
                return ONNXRUNTIME
        return engine

    def _file(self, name: str) -> str:
        return os.path.join(self.path, name)

    def _load(self, engine: str, briefly: bool = False) -> Network:
        runtimes.require(engine)
        model = self._file(versions.ONNX_MODEL)
        source = storage.read_bytes(model) if storage.is_remote(model) else model
        is_rounded = self.metadata.quantize is not None
        try:
            return runtimes.load(source, engine, is_rounded, briefly and not is_rounded)
        except Exception:  # The engines' errors share no base class.
            if engine == ONNXRUNTIME:
                raise versions.damaged(self.path) from None
        self._load(ONNXRUNTIME)  # It tells a damaged file from a graph that OpenVINO lacks.
        raise _Unsuited(f"OpenVINO cannot run {self.path}. Use --engine=onnxruntime.")

    def _checked(self, network: Network, engine: str) -> Network:
        """This engine, on this CPU, may not be the one that the export was checked with."""
        if storage.exists(self._file(REFERENCE)):
            try:
                expected = dict(np.load(io.BytesIO(storage.read_bytes(self._file(REFERENCE)))))
                inputs = {name: expected.pop(name) for name in TOKEN_INPUTS}
            except Exception:  # Nor do those of a broken zip file.
                raise versions.damaged(self.path) from None
        elif engine == OPENVINO:
            inputs = sample_inputs(self.task, self.tokenizer)
            expected = self._load(ONNXRUNTIME, briefly=True)(inputs)
        else:
            return network
        try:
            found = network(inputs)
        except Exception as error:
            raise _Unsuited(f"{engine} fails on {self.path}: {error!r:.200}") from None
        # Fewer bits move the outputs, which the export has judged. NaN is wrong all the same.
        tolerance = np.inf if self.metadata.quantize else _TOLERANCE
        for name, values in expected.items():
            if not np.all(np.abs(found[name] - values) <= tolerance * (1 + np.abs(values))):
                raise _Unsuited(
                    f"On {engine}, {self.path} does not give the {name} that it was exported "
                    "with. Try another --engine, or export it again."
                )
        return network


def sample_inputs(task: Any, tokenizer: Any) -> Arrays:
    """Two short windows, of which one is padded."""
    texts = ("The ferry left at six.", "Was it late?"), ("No.", "好")
    examples = [Example(text, pair if task.takes_pairs else None) for text, pair in texts]
    windows = encode(task, tokenizer, examples)
    return token_inputs(windows, [rows.start for rows in by_example(windows)])


def token_inputs(windows: Features, rows: Sequence[int]) -> Arrays:
    batch = pad(select(model_inputs(windows), rows))
    return {name: batch[name] for name in TOKEN_INPUTS}


def batches(windows: Features, batch_size: int, engine: str) -> Iterator[list[int]]:
    """Windows of like length. The longest go first, so that an engine allocates its memory once."""
    lengths = windows["input_ids"].lengths
    order = np.argsort(-lengths, kind="stable").tolist()
    start = 0
    while start < len(order):
        size = min(batch_size, max(1, _BATCH_TOKENS[engine] // lengths[order[start]]))
        yield order[start : start + size]
        start += size
