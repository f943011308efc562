"""Hugging Face's model in ONNX Runtime and in OpenVINO, behind its Rust tokenizer.

ONNX Runtime gets the graph after its transformer optimizer. Batches are sorted by length.
OpenVINO runs a file in parallel streams, as its manual advises.
"""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from tools.benchmarks.timing import Texts, Turns, answering

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
_FIELDS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
_THREADS = int(os.environ.get("OMP_NUM_THREADS", 0))  # As for ours.
_BATCH_SIZES = {"onnxruntime": 8, "openvino": 32}  # Of these two, the faster for each.


class _Batches:
    def __init__(self, folder: str, size: int) -> None:
        self.size = size
        self.tokenizer = tokenizers.Tokenizer.from_file(f"{folder}/tokenizer.json")
        self.tokenizer.enable_truncation(128)

    def __call__(self, texts: Texts, pairs: Texts) -> Iterator[dict[str, np.ndarray]]:
        encoded = self.tokenizer.encode_batch(list(zip(texts, pairs, strict=True)))
        encoded.sort(key=len, reverse=True)
        for start in range(0, len(encoded), self.size):
            batch = encoded[start : start + self.size]
            for row in batch:
                row.pad(len(batch[0]))
            yield {name: np.array([getattr(r, f) for r in batch]) for name, f in _FIELDS.items()}


def predictor(folder: str, precision: str, texts_file: str, turn: int, one_by_one: bool) -> Turns:
    import onnxruntime

    batches = _Batches(folder, _BATCH_SIZES["onnxruntime"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = _THREADS
    providers = [p for p in onnxruntime.get_available_providers() if p.startswith(("CUDA", "CPU"))]
    session = onnxruntime.InferenceSession(f"{folder}/fused_{precision}.onnx", options, providers)

    def answer(texts: Texts, pairs: Texts) -> None:
        for inputs in batches(texts, pairs):
            session.run(None, inputs)

    return answering(answer, texts_file, turn, one_by_one)


def on_openvino(folder: str, precision: str, texts_file: str, turn: int, one_by_one: bool) -> Turns:
    """Beside int8 it chooses its own precision, which is bfloat16 where the CPU has that."""
    import openvino

    settings: dict[str, Any] = {"INFERENCE_NUM_THREADS": _THREADS}
    settings["PERFORMANCE_HINT"] = "LATENCY" if one_by_one else "THROUGHPUT"
    if precision == "float32":
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    path = f"{folder}/{'float32.onnx' if precision == 'float32' else 'int8.xml'}"
    model = openvino.Core().compile_model(path, "CPU", settings)
    batches = _Batches(folder, _BATCH_SIZES["openvino"])
    streams = openvino.AsyncInferQueue(model)
    submit = model.create_infer_request().infer if one_by_one else streams.start_async

    def answer(texts: Texts, pairs: Texts) -> None:
        for inputs in batches(texts, pairs):
            submit(inputs)
        streams.wait_all()

    return answering(answer, texts_file, turn, one_by_one)


def write_openvino_int8(folder: str, texts_file: str) -> None:
    """Static int8 by NNCF, OpenVINO's own tool. Few rows calibrate it, since only speed counts."""
    import nncf
    import openvino

    texts, pairs = json.loads(Path(texts_file).read_text("utf-8"))
    rows = nncf.Dataset(list(_Batches(folder, 1)(texts[:8], pairs[:8])))
    model = openvino.Core().read_model(f"{folder}/float32.onnx")
    small = nncf.quantize(model, rows, model_type=nncf.ModelType.TRANSFORMER, subset_size=8)
    openvino.save_model(small, f"{folder}/int8.xml", compress_to_fp16=False)
