"""The commands, as users run them."""

import contextlib
import importlib
import subprocess
import sys
import tempfile
import time
from typing import Any
from unittest import mock

from bert_tf.commands import main
from tools.benchmarks.timing import Laps, seconds


class _Enough(Exception):
    pass


def run(line: list[str]) -> list[float]:
    """The seconds of a whole command. OUT stands for a new folder."""
    with tempfile.TemporaryDirectory() as scratch:
        arguments = [argument.replace("=OUT", f"={scratch}") for argument in line[1:]]
        return [seconds(main.execute, line[0], arguments)]


def training(line: list[str], steps: int, use_tpu: bool = False) -> list[float]:
    """Examples a second. A TPU's call makes several steps."""
    if use_tpu:
        line = [*line, "--use_tpu", "--iterations_per_loop=20"]
    return _laps(line, steps + 1).rates()


def first_step(line: list[str]) -> list[float]:
    start = time.perf_counter()
    return [_laps(line, 1).ends[0][0] - start]


def importing(module: str) -> list[float]:
    return [seconds(importlib.import_module, module)]


def answering_at_once(line: list[str]) -> list[float]:
    """The seconds of a command that has no work to do, with Python's own start."""
    command = [sys.executable, "-m", "bert_tf", *line]
    return [seconds(lambda: subprocess.run(command, capture_output=True)) for _ in range(3)]


def _laps(line: list[str], calls: int) -> Laps:
    """Runs a training command until it has called its trainer so many times."""
    from bert_tf.training.trainer import Tally, Trainer

    laps = Laps()
    train = Trainer.train

    def timed(trainer: Trainer, steps: Any) -> Tally:
        tally = train(trainer, steps)
        laps(int(steps) * trainer.options.train_batch_size)
        if len(laps.ends) == calls:
            raise _Enough
        return tally

    with mock.patch.object(Trainer, "train", timed), contextlib.suppress(_Enough):
        run(line)
    return laps
