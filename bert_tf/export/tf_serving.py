"""The files and command lines that start a stock TF Serving on an export folder."""

import json
import os
import shlex
from collections.abc import Mapping
from typing import Any

from bert_tf import storage
from bert_tf.export.options import MAX_BATCH_SIZE

IMAGE = "tensorflow/serving:2.20.0"
PORTS = "-p", "127.0.0.1:8500:8500", "-p", "127.0.0.1:8501:8501"  # gRPC and REST.
_MODELS = """\
model_config_list {{
  config {{
    name: "{name}"
    base_path: "{base}"
    model_platform: "tensorflow"
  }}
}}
"""
_BATCHING = f"""\
max_batch_size {{ value: {MAX_BATCH_SIZE} }}
batch_timeout_micros {{ value: 2000 }}
max_enqueued_batches {{ value: 64 }}
num_batch_threads {{ value: 2 }}
pad_variable_length_inputs: true
"""
_COMPOSE = """\
services:
  bert:
    image: {image}
    command: {flags}
    ports: ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    volumes: [".:/models/{name}:ro"]
    restart: unless-stopped
"""


def write_configs(export_dir: str, name: str, instance: Mapping[str, Any]) -> str:
    """Writes the configs that are missing, and returns the lines that start and try the server."""
    remote = storage.is_remote(export_dir)
    base = export_dir.rstrip("/") if remote else f"/models/{name}"
    flags = [
        f"--model_config_file={base}/models.config",
        "--enable_batching=true",
        f"--batching_parameters_file={base}/batching.config",
        "--model_config_file_poll_wait_seconds=10",  # So that labels can move while it runs.
        "--allow_version_labels_for_unavailable_models=true",  # Else any label stops its start.
    ]
    files = {
        "models.config": _MODELS.format(name=name, base=base),
        "batching.config": _BATCHING,
        "compose.yaml": _COMPOSE.format(image=IMAGE, flags=json.dumps(flags), name=name),
    }
    for file, text in files.items():
        path = os.path.join(export_dir, file)
        if not storage.exists(path):  # Users tune these.
            storage.write_text(path, text)

    volume = [] if remote else ["-v", f"{os.path.abspath(export_dir)}:{base}:ro"]
    docker = ["docker", "run", "--rm", *PORTS, *volume, IMAGE, *flags]
    request = json.dumps({"instances": [instance]})
    curl = ["curl", "-d", request, f"http://localhost:8501/v1/models/{name}:predict"]
    return f"{shlex.join(docker)}\n{shlex.join(curl)}"
