#!/usr/bin/env bash
# Installs bert-tf on a TPU VM, into .venv. Afterwards: source .venv/bin/activate
set -euo pipefail
cd "$(dirname "$0")/.."

"${PYTHON:-python3.11}" -m venv .venv
.venv/bin/python -m pip install --no-deps --requirement=requirements.lock
.venv/bin/python -m pip install --no-deps --editable=.

# Both wheels own the folder tensorflow/, and other packages ask for the ordinary one by name. So
# it is installed with them, removed, and only then replaced.
.venv/bin/python -m pip uninstall --yes tensorflow tensorflow-tpu
.venv/bin/python -m pip install "tensorflow-tpu==2.20.0"

# v5e and later are reached through PJRT, which the wheel does not switch on.
if [[ "${1:-}" != --no-pjrt ]] && ! grep -q NEXT_PLUGGABLE .venv/bin/activate; then
  cat >> .venv/bin/activate <<END
export NEXT_PLUGGABLE_DEVICE_USE_C_API=true
export TF_PLUGGABLE_DEVICE_LIBRARY_PATH="$(find "$PWD/.venv" -name libtpu.so -print -quit)"
END
fi
echo "Done. Run: source .venv/bin/activate"
