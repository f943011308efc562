"""What transformers computed, kept in `data/golden/transformers` so that tests need no PyTorch.

The `large` form of each test asks transformers itself. To rewrite the files from its answers:

    TORCH_PYTHON=PYTHON_WITH_TRANSFORMERS REWRITE_GOLDEN=1 pytest -m large -k live
"""

import hashlib
import json
import os
import shutil

import pytest
import safetensors.numpy

from tests.support import GOLDEN, needs_torch

SOURCES = ["recorded", pytest.param("live", marks=[pytest.mark.large, needs_torch])]
_FOLDER = GOLDEN / "transformers"


def path_of(name, source, scratch, record):
    """The golden file of this name; or a new one, which `record(path)` has transformers write."""
    if source == "recorded":
        return _FOLDER / name
    record(scratch / name)
    if os.environ.get("REWRITE_GOLDEN"):
        shutil.copy(scratch / name, _FOLDER)
    return scratch / name


def contents_of(folder):
    """All that transformers reads in a folder of ours. The same contents get the same answers."""
    contents = {}
    for path in sorted(folder.iterdir()):
        if path.name in ("bert_tf.json", ".bert_tf"):
            continue
        if path.suffix == ".json":
            contents[path.name] = json.loads(path.read_text())
        elif path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy") as file:
                contents[path.name] = {"metadata": file.metadata()}
            for name, value in safetensors.numpy.load_file(path).items():
                contents[path.name][name] = (
                    f"{value.dtype} {value.shape} {_digest(value.tobytes())}"
                )
        else:
            contents[path.name] = _digest(path.read_bytes())
    return contents


def _digest(content):
    return hashlib.sha256(content).hexdigest()[:16]
