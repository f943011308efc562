"""Runs one contender once: `contender.py MODULE FUNCTION JSON_ARGUMENTS`."""

import importlib
import json
import sys

from bert_tf.cli import console

if __name__ == "__main__":
    console.set_up()
    module, function, arguments = sys.argv[1:]
    contender = getattr(importlib.import_module(f"tools.benchmarks.{module}"), function)
    print(json.dumps(contender(**json.loads(arguments))))
