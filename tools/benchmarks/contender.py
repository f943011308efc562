"""Runs one function in a process of its own: `contender.py MODULE.FUNCTION JSON_ARGUMENTS`.

PyTorch's environment runs this too, so it imports nothing of ours.
"""

import importlib
import inspect
import json
import sys

if __name__ == "__main__":
    module, _, name = sys.argv[1].rpartition(".")
    function = getattr(importlib.import_module(f"tools.benchmarks.{module}"), name)
    wanted, given = inspect.signature(function).parameters, json.loads(sys.argv[2])
    print("\n" + json.dumps(function(**{key: given[key] for key in given.keys() & wanted})))
