"""On a pod, the variables, the input pipeline and the default device are in another process."""

import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import bert_tf
from tests.support import (
    PRETRAINING,
    as_flags,
    assert_same_tensors,
    environment,
    scores_in,
    tensors_in,
    without_key_biases,
)


@pytest.fixture
def client():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    script = [sys.executable, Path(__file__).with_name("on_a_worker.py"), address]

    def client(killed_at, *commands):
        lines = json.dumps([[command, *as_flags(flags)] for command, flags in commands])
        line = [*script, str(killed_at), lines]
        # By default the client does not wait for the worker, and may miss its errors.
        waiting = environment(TF_ENABLE_EAGER_CLIENT_STREAMING_ENQUEUE="false")
        return subprocess.run(line, env=waiting, capture_output=True, text=True, timeout=600)

    with subprocess.Popen(script, env=environment(), stderr=subprocess.DEVNULL) as worker:
        yield client
        worker.kill()


@pytest.mark.slow
def test_train_save_kill_resume_and_export(client, pretrained, colour_flags, tmp_path):
    whole = PRETRAINING | {"init_checkpoint": pretrained, "output_dir": tmp_path / "whole"}
    whole |= {"train_batch_size": 256, "num_train_steps": 20, "save_checkpoints_steps": 16}
    stopped = whole | {"output_dir": tmp_path / "stopped"}
    first = client(16, ("run_pretraining", stopped))
    assert first.returncode == -signal.SIGKILL, first.stderr

    tuned = colour_flags | {"output_dir": tmp_path / "tuned", "export_dir": tmp_path / "served"}
    tuned |= {"eval_steps": 90}  # Twice, since each evaluation waits on the worker many times.
    commands = ("run_pretraining", stopped), ("run_pretraining", whole), ("run_classifier", tuned)
    second = client(-1, *commands)
    assert second.returncode == 0, second.stderr
    assert "Resuming at step 16" in second.stderr
    assert "no bookmark" not in second.stderr
    resumed, expected = (without_key_biases(tensors_in(tmp_path / n)) for n in ("stopped", "whole"))
    assert_same_tensors(resumed, expected, 1e-5)
    assert scores_in(tmp_path / "tuned")["eval_accuracy"] > 0.8
    answers = bert_tf.load(tmp_path / "served").predict(["Hana lifted the old kettle."])
    assert answers[0]["label"] == "old"
