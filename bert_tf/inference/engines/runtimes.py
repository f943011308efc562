"""Loads an ONNX file into ONNX Runtime or OpenVINO, as a function of NumPy arrays."""

import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from bert_tf.errors import UserError
from bert_tf.inference.interface import Arrays

Network = Callable[[Arrays], Arrays]  # Several threads may call it at once.
ONNXRUNTIME, OPENVINO = "onnxruntime", "openvino"


def is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return importlib.util.find_spec(module) is not None


def require(engine: str, *others: str) -> None:
    if missing := [module for module in (engine, *others) if not is_installed(module)]:
        packages = " ".join(dict.fromkeys(missing))
        raise UserError(f"{missing[0]} is not installed. Run: pip install {packages}")


def import_openvino() -> Any:
    """Older releases report their import whatever the environment says, if they find the sender."""
    hides = "openvino_telemetry" not in sys.modules
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if hides:
            del sys.modules["openvino_telemetry"]


def load(model: str | bytes, engine: str, bfloat16: bool = False, briefly: bool = False) -> Network:
    """From a local file, or its bytes. Only with `bfloat16` may an engine compute in that type.

    `briefly` leaves the weights as they are stored, which loads sooner and runs more slowly.
    """
    require(engine)
    return _on_openvino(model, bfloat16) if engine == OPENVINO else _on_onnxruntime(model, briefly)


def _threads() -> int:
    """0 leaves it to the engine. ONNX Runtime by itself ignores which cores a process may use."""
    if (named := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return int(named)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed != os.cpu_count() else 0


def _on_onnxruntime(model: str | bytes, briefly: bool) -> Network:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, _threads()
    options.add_session_config_entry("session.disable_prepacking", str(int(briefly)))
    session = onnxruntime.InferenceSession(
        model,
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # Its kernel is slower than the two it joins.
    )
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


def _on_openvino(model: str | bytes, bfloat16: bool) -> Network:
    core = import_openvino().Core()
    bfloat16 &= "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if bfloat16 else "f32",  # By default it would choose.
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,  # Nor may it round activations on its own.
        "INFERENCE_NUM_THREADS": _threads(),
        "PERFORMANCE_HINT": "LATENCY",
        "ENABLE_CPU_PINNING": False,  # Two processes would pin themselves to the same cores.
    }
    graph = core.read_model(model)
    names = [
        output.get_node().get_friendly_name().partition("/sink")[0] for output in graph.outputs
    ]
    compiled, own = core.compile_model(graph, "CPU", settings), threading.local()

    def run(inputs: Arrays) -> Arrays:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return dict(zip(names, own.request.infer(inputs).to_tuple(), strict=True))

    return run
