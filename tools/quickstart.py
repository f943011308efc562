#!/usr/bin/env python3
"""Installs bert-tf into .venv, then fine-tunes BERT-Tiny on examples/. Needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PYTHON = ROOT / ".venv" / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
RUN = "runs/quickstart"


def python(*arguments: str) -> None:
    print("+ python", *arguments, flush=True)
    status = subprocess.run([PYTHON, *arguments], cwd=ROOT, check=False).returncode
    if status:
        sys.exit(status)


def main() -> None:
    if not (3, 11) <= sys.version_info < (3, 14):
        sys.exit("bert-tf needs Python 3.11, 3.12 or 3.13, as TensorFlow 2.20 and keras-nlp do.")
    if not PYTHON.exists():
        venv.create(ROOT / ".venv", with_pip=True)
    python("-m", "pip", "install", "--quiet", "--no-deps", "--requirement=requirements.lock")
    python("-m", "pip", "install", "--quiet", "--no-deps", "--editable=.")
    python(
        "tools/train.py",
        "--init_checkpoint=uncased_L-2_H-128_A-2",
        "--train_file=examples/train.csv",
        "--dev_file=examples/dev.csv",
        f"--output_dir={RUN}",
        "--overwrite",
    )


if __name__ == "__main__":
    main()
