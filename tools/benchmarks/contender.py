"""Runs one function in a process of its own: `contender.py MODULE.FUNCTION JSON_ARGUMENTS`.

PyTorch's environment runs this too, so it imports nothing of ours.
"""

import importlib
import inspect
import json
import os
import signal
import sys
import threading

ANSWER = "Result: "  # Starts the lines that are for the harness.
_TURNS = threading.Semaphore(0)


def _end_with_the_harness() -> None:
    """Each byte from the harness asks for a turn. Our input closes however the harness ends."""
    while os.read(0, 1):
        _TURNS.release()
    os.killpg(os.getpid(), signal.SIGKILL)  # We lead the group of all that we started.


if __name__ == "__main__":
    threading.Thread(target=_end_with_the_harness, daemon=True).start()
    module, _, name = sys.argv[1].rpartition(".")
    given = json.loads(sys.argv[2])
    os.environ["KERAS_BACKEND"] = given.get("backend", "tensorflow")
    function = getattr(importlib.import_module(f"tools.benchmarks.{module}"), name)
    wanted = inspect.signature(function).parameters
    result = function(**{key: given[key] for key in given.keys() & wanted})
    if not inspect.isgenerator(result):
        print(f"\n{ANSWER}{json.dumps(result)}")
        sys.exit()
    for values in result:
        print(f"\n{ANSWER}{json.dumps(values)}", flush=True)
        _TURNS.acquire()
