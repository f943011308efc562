"""Races the ONNX graph that bert-tf writes against tf2onnx and the engines' own optimizers.

python -m tools.benchmarks.converter --model=uncased_L-2_H-128_A-2 --data_dir=data

All contenders compute the same classifier on one thread. They take turns, and CPU time is counted,
so other work on the machine matters little. Some contenders need `pip install sympy nncf`.
"""

import os
import statistics
import tempfile
import time
import types
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx
import tabulate
from absl import app, flags

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.export import quantizing
from bert_tf.inference.engines import conversion, runtimes
from bert_tf.inference.engines.runtimes import ONNXRUNTIME, OPENVINO
from bert_tf.model.heads import ClassifierHead, TaskModel
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.windows import Window, join, model_inputs, pad, stack
from tools.benchmarks.results import show

MODEL = flags.DEFINE_string("model", "uncased_L-12_H-768_A-12", "A pre-trained model.")
DATA_DIR = flags.DEFINE_string("data_dir", None, "Holds glue/MRPC.", required=True)
ROUNDS = flags.DEFINE_integer("rounds", 5, "How many turns each contender gets.", lower_bound=1)

Batch = dict[str, np.ndarray]
_BATCH_SIZE = 8
_TIMED_BATCHES = 2
_SHORT_TEXTS = 8
_SHORT_TOKENS = 14


def main(_: list[str]) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"
    weights = open_weights(ModelOptions(init_checkpoint=MODEL.value))
    encoder = weights.build_encoder(skip_padding=True)
    # With as many classes as features, the error of the logits is that of the whole pooled vector.
    size = encoder.config.hidden_size
    model = TaskModel(encoder, ClassifierHead(size, "cls", [size], 0))
    short, batches, calibration = _inputs(weights.require_tokenizer(), Path(DATA_DIR.value))
    with tempfile.TemporaryDirectory() as scratch:
        contenders = {
            (name, engine): runtimes.load(graph, engine)
            for name, graph, engines in _graphs(model, calibration, Path(scratch))
            for engine in engines
        }
    _race(contenders, short, batches)


def _inputs(tokenizer: Tokenizer, data_dir: Path) -> tuple[list[Batch], ...]:
    """Short single texts; pairs in batches of like length, as `predict` makes them; more pairs."""
    lines = (data_dir / "glue/MRPC/dev.tsv").read_text("utf-8").splitlines()[1:]
    pairs = [[tokenizer.encode(text) for text in line.split("\t")[3:]] for line in lines]
    vocabulary = tokenizer.vocabulary
    short = [_batch([join(a[:_SHORT_TOKENS], [], vocabulary)]) for a, _ in pairs[:_SHORT_TEXTS]]
    windows = [join(first, second, vocabulary) for first, second in pairs]
    windows.sort(key=lambda window: len(window.ids))
    batches = [_batch(windows[n : n + _BATCH_SIZE]) for n in range(0, len(windows), _BATCH_SIZE)]
    middle = len(batches) // 2
    return short, batches[middle : middle + _TIMED_BATCHES], batches[2::12]


def _batch(windows: Sequence[Window]) -> Batch:
    return pad(model_inputs(stack([window] for window in windows)))


def _graphs(
    model: TaskModel, calibration: Sequence[Batch], scratch: Path
) -> Iterator[tuple[str, bytes | str, tuple[str, ...]]]:
    """Each contender's name, its graph, and the engines that can run it."""
    from onnxruntime import quantization

    both = ONNXRUNTIME, OPENVINO
    yield "written", conversion.to_onnx(model), both
    yield "written, static int8", quantizing.to_static_int8(model, calibration), both

    traced = scratch / "traced.onnx"
    traced.write_bytes(conversion.trace(model))
    yield "tf2onnx", str(traced), both

    fused = scratch / "fused.onnx"
    _fuse(traced, fused, model)
    yield "tf2onnx, transformers optimizer", str(fused), (ONNXRUNTIME,)

    dynamic = scratch / "dynamic.onnx"
    quantization.quantize_dynamic(
        fused,
        dynamic,
        per_channel=True,
        reduce_range=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    yield "tf2onnx, transformers optimizer, dynamic int8", str(dynamic), (ONNXRUNTIME,)

    static = scratch / "static.onnx"
    batches = iter(calibration)
    quantization.quant_pre_process(traced, static, skip_symbolic_shape=True)
    quantization.quantize_static(
        static,
        static,
        types.SimpleNamespace(get_next=lambda: next(batches, None)),
        op_types_to_quantize=["MatMul", "Gemm"],
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        extra_options={"MatMulConstBOnly": True},
    )
    yield "tf2onnx, static int8", str(static), (ONNXRUNTIME,)

    if runtimes.is_installed("nncf"):
        yield "tf2onnx, static int8 by NNCF", _nncf(traced, calibration, scratch), (OPENVINO,)


def _fuse(source: Path, target: Path, model: TaskModel) -> None:
    import onnxruntime
    from onnxruntime.transformers import optimizer

    # The optimizer wants its constants folded first. It would import PyTorch to do that itself.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(target)
    onnxruntime.InferenceSession(source, options)

    config = model.encoder.config
    sizes = config.num_attention_heads, config.hidden_size
    fused = optimizer.optimize_model(str(target), "bert_tf", *sizes, opt_level=0)
    counts = {op: count for op, count in fused.get_fused_operator_statistics().items() if count}
    print(f"The transformers optimizer fused {counts}")
    fused.save_model_to_file(str(target))


def _nncf(source: Path, calibration: Sequence[Batch], scratch: Path) -> str:
    openvino = runtimes.import_openvino()
    os.environ["NNCF_CI"] = "1"  # It then sends no telemetry.
    import nncf

    rounded = nncf.quantize(
        openvino.Core().read_model(source),
        nncf.Dataset(calibration),
        model_type=nncf.ModelType.TRANSFORMER,
        subset_size=len(calibration),
    )
    openvino.save_model(rounded, scratch / "nncf.xml", compress_to_fp16=False)
    return str(scratch / "nncf.xml")


def _race(
    contenders: dict[tuple[str, str], runtimes.Session],
    short: Sequence[Batch],
    batches: Sequence[Batch],
) -> None:
    # This first pass is not timed: an engine prepares its kernels for each new shape.
    logits = {
        key: np.concatenate([next(iter(run(batch).values())) for batch in (*short, *batches)])
        for key, run in contenders.items()
    }
    times: dict[tuple[str, str], list[tuple[float, float]]] = {key: [] for key in contenders}
    for _ in range(ROUNDS.value):
        for key, run in contenders.items():
            times[key].append((_milliseconds(run, short), _milliseconds(run, batches)))

    right = logits["written", ONNXRUNTIME]
    rows = []
    for key, turns in times.items():
        error = np.linalg.norm(logits[key] - right) / np.linalg.norm(right)
        medians = map(statistics.median, zip(*turns, strict=True))
        rows.append([*key, *medians, f"{error:.1%}"])
    columns = ["Graph", "Engine", "One text, ms", f"{_BATCH_SIZE} pairs, ms", "Error"]
    table = tabulate.tabulate(rows, columns, "github", floatfmt=".3g")
    show(table, Path(f"runs/benchmarks/converter-{Path(MODEL.value).name}.csv"))


def _milliseconds(run: runtimes.Session, batches: Sequence[Batch]) -> float:
    start = time.process_time()
    for batch in batches:
        run(batch)
    return 1000 * (time.process_time() - start) / len(batches)


if __name__ == "__main__":
    app.run(main)
