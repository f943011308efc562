"""Runs an ONNX model on ONNX Runtime or OpenVINO, and chooses between the two."""

import math
import os

import numpy as np
from absl import logging

from bert_tf import npz, storage
from bert_tf.errors import UserError
from bert_tf.inference import networks, versions
from bert_tf.inference.engines import runtimes
from bert_tf.inference.engines.runtimes import ONNXRUNTIME, OPENVINO, Session
from bert_tf.inference.networks import Arrays, ChosenBySize, Network
from bert_tf.readers.example import Example
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.task import Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import TOKEN_INPUTS
from bert_tf.text.windows import Features, model_inputs, pad, select

# Some token ids, and TensorFlow's outputs for them. Only a graph of `bert_graph.py` has this file.
REFERENCE = os.path.join(versions.EXTRA_ASSETS, "reference.npz")
_TOLERANCE = 1e-4
_BATCH_TOKENS = {ONNXRUNTIME: 512, OPENVINO: 2048}  # With the padding. Each is fastest with these.
_SMALL_JOB_TOKENS = 1000


class OnnxNetwork(Network):
    def __init__(self, session: Session, engine: str) -> None:
        self._session = session
        self._engine = engine

    @property
    def engine(self) -> str:
        return self._engine

    def run(self, windows: Features, batch_size: int) -> Arrays:
        inputs = model_inputs(windows)
        lengths = windows["input_ids"].lengths
        batches = networks.batches_by_length(lengths, batch_size, _BATCH_TOKENS[self._engine])
        return networks.gather(
            lambda rows: self._session(pad(select(inputs, rows))), batches, len(lengths)
        )


class _Unsuited(UserError):
    """The model's files are whole, but an engine does not run it rightly."""


class OnnxFolder:
    """An export, or a conversion in the cache. `sample` is any windows for its model."""

    def __init__(self, path: str, sample: Features, quantize: str | None = None) -> None:
        self._path = path
        self._sample = sample
        self._quantize = quantize
        self._reference = os.path.join(path, REFERENCE)

    def open(self, engine: str, is_one_job: bool = False) -> Network:
        """With `is_one_job`, `auto` counts the time to start too, since no call follows the job."""
        if engine != "auto":
            return self._open(engine)
        # OpenVINO starts more slowly. It also compiles the kernels of static int8 anew for each
        # shape, which takes longer than one text does. So in these cases only a large job gets it.
        if is_one_job or self._quantize == "static_int8":
            return ChosenBySize(lambda tokens: self._open_fastest(tokens, is_one_job))
        return self._open_fastest(math.inf, is_one_job)

    def _open_fastest(self, tokens: float, is_one_job: bool) -> Network:
        if tokens < _SMALL_JOB_TOKENS:
            return self._open(ONNXRUNTIME, briefly=is_one_job and not self._quantize)
        # OpenVINO lacks kernels for dynamic int8, and is trusted only with our own graph.
        suits_openvino = self._quantize != "int8" and storage.exists(self._reference)
        if not (suits_openvino and runtimes.is_installed(OPENVINO)):
            return self._open(ONNXRUNTIME)
        try:
            return self._open(OPENVINO)
        except _Unsuited as error:
            network = self._open(ONNXRUNTIME)
            logging.warning("Using ONNX Runtime. %s", error)
            return network

    def _open(self, engine: str, briefly: bool = False) -> Network:
        session = self._load(engine, briefly)
        self._check(session, engine)
        return OnnxNetwork(session, engine)

    def _load(self, engine: str, briefly: bool = False) -> Session:
        runtimes.require(engine)
        model = os.path.join(self._path, versions.ONNX_MODEL)
        source = storage.read_bytes(model) if storage.is_remote(model) else model
        try:
            return runtimes.load(source, engine, bfloat16=bool(self._quantize), briefly=briefly)
        except Exception:  # The engines' errors share no base class.
            if engine == ONNXRUNTIME:
                raise versions.damaged(self._path) from None
        self._load(ONNXRUNTIME)  # It tells a damaged file from a graph that OpenVINO cannot run.
        raise _Unsuited(f"OpenVINO cannot run {self._path}. Use --engine=onnxruntime.")

    def _check(self, session: Session, engine: str) -> None:
        """This engine, on this CPU, may not be the one that the export was checked with."""
        if storage.exists(self._reference):
            inputs, expected = self._read_reference()
        elif engine == OPENVINO:
            inputs = pad(self._sample)
            expected = self._load(ONNXRUNTIME, briefly=not self._quantize)(inputs)
        else:
            return
        try:
            found = session(inputs)
        except Exception as error:
            raise _Unsuited(f"{engine} fails on {self._path}: {error!r:.200}") from None
        # Quantizing moves the outputs, which the export has judged. NaN is wrong all the same.
        tolerance = np.inf if self._quantize else _TOLERANCE
        for name, values in expected.items():
            if not np.all(np.abs(found[name] - values) <= tolerance * (1 + np.abs(values))):
                raise _Unsuited(
                    f"On {engine}, {self._path} does not give the {name} that it was exported "
                    "with. Try another --engine, or export it again."
                )

    def _read_reference(self) -> tuple[Arrays, Arrays]:
        try:
            arrays = npz.read(self._reference)
            inputs = {name: arrays.pop(name) for name in TOKEN_INPUTS}
        except Exception:  # A broken zip file can raise nearly anything.
            raise versions.damaged(self._path) from None
        return inputs, arrays


def sample_windows(task: Task, tokenizer: Tokenizer) -> Features:
    """Two short windows of unlike lengths, so that one is padded."""
    rows = ("The ferry left at six.", "Was it late?"), ("No.", "好")
    examples = [Example(text, pair if task.takes_pairs else None) for text, pair in rows]
    return model_inputs(networks.first_windows(encode(task, tokenizer, examples)))
