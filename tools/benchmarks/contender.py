"""Runs one function in a process of its own: `contender.py MODULE.FUNCTION JSON_ARGUMENTS`.

PyTorch's environment runs this too, so it imports nothing of bert_tf.
"""

import importlib
import inspect
import json
import os
import signal
import sys
import threading
from collections.abc import Iterator

from tools.benchmarks.timing import ANSWER, TURNS, Laps, end_turn


def _end_with_the_harness() -> None:
    """Each byte from the harness asks for a turn. Our input closes however the harness ends."""
    while os.read(0, 1):
        TURNS.release()
    os.killpg(os.getpid(), signal.SIGKILL)  # We lead the group of all that we started.


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_harness, daemon=True).start()
    module, _, name = sys.argv[1].rpartition(".")
    given = json.loads(sys.argv[2])
    os.environ["KERAS_BACKEND"] = given.get("backend", "tensorflow")
    Laps.steps_in_a_turn = given.get("steps_in_a_turn", 0)
    function = getattr(importlib.import_module(f"tools.benchmarks.{module}"), name)
    wanted = inspect.signature(function).parameters
    result = function(**{key: given[key] for key in given.keys() & wanted})
    if isinstance(result, Iterator):
        for values in result:
            end_turn(values)
    else:
        print(f"\n{ANSWER}{json.dumps(result)}")
