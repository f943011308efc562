"""Loads an ONNX file into ONNX Runtime or OpenVINO, as a function of NumPy arrays."""

import functools
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays

Session = Callable[[Arrays], Arrays]  # It runs one batch. Several threads may call it at once.
ONNXRUNTIME = "onnxruntime"
OPENVINO = "openvino"


def is_installed(module: str) -> bool:
    if module in sys.modules:
        return sys.modules[module] is not None
    return importlib.util.find_spec(module) is not None


def require(*modules: str) -> None:
    missing = [module for module in dict.fromkeys(modules) if not is_installed(module)]
    if missing:
        raise UserError(f"{missing[0]} is not installed. Run: pip install {' '.join(missing)}")


def import_openvino() -> Any:
    """Hides its telemetry package, which older releases use whatever the environment says."""
    hides = "openvino_telemetry" not in sys.modules
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return importlib.import_module("openvino")
    finally:
        if hides:
            del sys.modules["openvino_telemetry"]


def load(model: str | bytes, engine: str, bfloat16: bool = False, briefly: bool = False) -> Session:
    """From a local file, or its bytes. Only with `bfloat16` may an engine compute in that type.

    `briefly` leaves the weights as they are stored, which loads sooner and runs more slowly.
    """
    require(engine)
    return _on_openvino(model, bfloat16) if engine == OPENVINO else _on_onnxruntime(model, briefly)


def _threads() -> int:
    """0 leaves it to the engine. ONNX Runtime by itself ignores which cores a process may use."""
    named = os.environ.get("OMP_NUM_THREADS", "")
    if named.isdecimal():
        return int(named)
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0
    return allowed if allowed != os.cpu_count() else 0


def _on_onnxruntime(model: str | bytes, briefly: bool) -> Session:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Only fatal errors. The others are raised.
    options.intra_op_num_threads = _threads()
    options.add_session_config_entry("session.disable_prepacking", str(int(briefly)))
    session = onnxruntime.InferenceSession(
        model,
        options,
        ["CPUExecutionProvider"],
        disabled_optimizers=["SkipLayerNormFusion"],  # Its kernel is slower than the two it joins.
    )
    names = [output.name for output in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))


@functools.cache
def _openvino_core() -> Any:
    """One for the process. With its last core, OpenVINO unloads the code that frees a model."""
    return import_openvino().Core()


def _on_openvino(model: str | bytes, bfloat16: bool) -> Session:
    core = _openvino_core()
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
    if not bfloat16:
        _keep_activations_apart(graph)
    compiled = core.compile_model(graph, "CPU", settings)
    own = threading.local()  # A request runs one batch at a time, so each thread has its own.

    def run(inputs: Arrays) -> Arrays:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return dict(zip(names, own.request.infer(inputs).to_tuple(), strict=False))

    return run


def _keep_activations_apart(graph: Any) -> None:
    """OpenVINO compiles a product with its GELU anew for each length, but not a plain product.

    It joins the two unless something else reads the product. So its shape becomes an output.
    """
    ops = import_openvino().opset13
    products = [node.input_value(0) for node in graph.get_ops() if node.get_type_name() == "Gelu"]
    graph.add_results([ops.result(ops.shape_of(product)) for product in products])
