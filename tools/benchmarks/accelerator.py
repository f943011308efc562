"""Checks and times the training step on this machine's GPU or TPU, through JAX.

python -m tools.benchmarks.accelerator
python -m tools.benchmarks.accelerator --size=tiny

It needs JAX and Keras, but no TensorFlow, data or network. Where PyTorch and transformers are
installed, it times them too.
"""

import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from absl import app, flags

from tools.benchmarks.made_up import WORKLOADS
from tools.benchmarks.timing import ANSWER

TOLERANCE = 0.03
# Layers, width, vocabulary; the length of a record; the rows on a device; the timed seconds.
_SIZES = {
    "tiny": (2, 128, 2000, 128, 8, 1),
    "base": (12, 768, 30522, 512, 32, 15),
    "large": (24, 1024, 30522, 512, 16, 15),
}


def run(python: str, function: str, arguments: Mapping[str, Any], **variables: str) -> Any:
    """In a process of its own, which has the device to itself."""
    line = [python, "-m", "tools.benchmarks.contender", function]
    line.append(json.dumps({"backend": "jax", **arguments}))
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(line, env=os.environ | variables, process_group=0, **pipes) as process:
        assert process.stdout
        answers = [line for line in process.stdout if line.startswith(ANSWER)]
        if process.wait():
            sys.exit(f"{function} failed.")
    return json.loads(answers[0].removeprefix(ANSWER))


def check(on_the_cpu: Mapping[str, Sequence[float]], here: Mapping[str, Sequence[float]]) -> None:
    differences = {
        name: np.abs(np.divide(here[name], values) - 1).max() for name, values in on_the_cpu.items()
    }
    for name, difference in differences.items():
        print(f"{name} is within {difference:.2%} of the CPU's in float32.")
    if not all(difference <= TOLERANCE for difference in differences.values()):  # Also NaN.
        sys.exit(f"More than {TOLERANCE:.0%} is a fault. Please report these lines as a bug.")


def row(name: str, found: Mapping[str, Any], ours: Mapping[str, Any]) -> str:
    """The share of the peak counts only the operations that the real tokens need."""
    share = f"{found['tokens'] / ours['tokens_at_peak']:.0%}" if ours["tokens_at_peak"] else "?"
    cells = f"{found['tokens']:,.0f}", share, f"{found['bytes'] / 1e9:.1f}"
    ratio = f"{ours['tokens'] / found['tokens']:.2f}"
    return f"| {name} | {found['devices']} | {' | '.join(cells)} | {ratio} |"


def main(_: list[str]) -> None:
    given = flags.FLAGS
    layers, width, vocab_size, length, rows, seconds = _SIZES[given.size]
    config = {"vocab_size": vocab_size, "hidden_size": width, "num_hidden_layers": layers}
    config |= {"num_attention_heads": width // 64, "intermediate_size": 4 * width}
    shared = {"config": config, "rows": given.rows or rows, "length": length, "seconds": seconds}
    shared |= {"precision": given.precision, "num_cpu_devices": given.num_cpu_devices}
    has_peer = all(map(importlib.util.find_spec, ("torch", "transformers")))
    peer = given.torch_python or (has_peer and sys.executable)

    losses = sys.executable, "ours.jax_steps.losses"
    check(run(*losses, {"precision": "float32"}, JAX_PLATFORMS="cpu"), run(*losses, shared))
    for workload in WORKLOADS:
        ours = run(sys.executable, "ours.jax_steps.speed", shared | {"workload": workload})
        print(
            f"\n{workload.capitalize()} {given.size} in {given.precision}, with {shared['rows']} "
            f"rows on each device. A step waits {1000 * ours['waited']:.2f} ms for its batch.\n\n"
            "| | On | Tokens a second on each | Of the peak | Peak GB | Our speed over it |\n"
            f"|---|---|---|---|---|---|\n{row('bert-tf', ours, ours)}",
            flush=True,
        )
        if peer:
            alike = {"workload": workload, "attention_dropout": ours["attention_dropout"]}
            theirs = run(peer, "peers.pytorch_accelerator.speed", shared | alike)
            print(row("Hugging Face", theirs, ours), flush=True)


if __name__ == "__main__":
    flags.DEFINE_enum("size", "base", _SIZES, "The model. tiny takes a minute on a CPU.")
    flags.DEFINE_enum("precision", "bfloat16", ["bfloat16", "float16", "float32"], "Of both.")
    flags.DEFINE_integer("rows", None, "In a step, on each device. 32 for base.", lower_bound=1)
    flags.DEFINE_integer("num_cpu_devices", 1, "Split the CPU into so many devices.", lower_bound=1)
    flags.DEFINE_string("torch_python", None, "Another Python, with PyTorch and transformers.")
    app.run(main)
