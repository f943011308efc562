"""Paths and small helpers that many tests share."""

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import filelock
import numpy as np
import pytest

from bert_tf.commands import main

ROOT = Path(__file__).parent.parent
GOLDEN = ROOT / "tests/data/golden"
MICRO = GOLDEN / "micro"
SHARED = ROOT.parent / "shared"
TINY = "uncased_L-2_H-128_A-2"
MICRO_FILES = {"vocab_file": MICRO / "vocab.txt", "bert_config_file": MICRO / "bert_config.json"}
PRETRAINING = {
    "input_file": MICRO / "records.tfrecord",
    "do_train": True,
    "train_batch_size": 16,
    "num_train_steps": 4,
    "num_warmup_steps": 1,
    "learning_rate": 1e-3,
    "seed": 12345,
}
TWELVE_STEPS = {  # The flags of the original's run in `twelve_steps`.
    "init_checkpoint": MICRO / "pretrained/model.ckpt-300",
    "input_file": MICRO / "one_record.tfrecord",
    "bert_config_file": MICRO / "bert_config_no_dropout.json",
    "do_train": True,
    "do_eval": True,
    "train_batch_size": 4,
    "num_train_steps": 12,
    "num_warmup_steps": 3,
    "learning_rate": 1e-3,
}

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="needs the reference data in ../shared"
)
needs_torch = pytest.mark.skipif("TORCH_PYTHON" not in os.environ, reason="needs TORCH_PYTHON")


def as_flags(values):
    return [f"--{name}={value}" for name, value in values.items() if value is not None]


def run(command, **values):
    """Runs a command in this process. A UserError is raised rather than printed."""
    main.execute(command, as_flags(values))


def command_line(command, **values):
    return [sys.executable, "-m", "bert_tf", command, *as_flags(values)]


def environment(**extra):
    inherited = {name: v for name, v in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return {**inherited, "PYTHONPATH": str(ROOT), **extra}


def run_process(command, input=None, cwd=None, **values):
    line = command_line(command, **values)
    return subprocess.run(
        line, input=input, cwd=cwd, env=environment(), capture_output=True, text=True, check=False
    )


def signal_at(monkeypatch, signals):
    """Makes a run get a signal during the training call that starts at each of some steps.

    Its handler is just called. Real signals go only to processes that hold no other tests.
    """
    from bert_tf.training.trainer import Trainer

    def signalled(self, steps, train=Trainer.train):
        if number := signals.get(int(self.global_step)):
            signal.getsignal(number)(number, None)
        return train(self, steps)

    monkeypatch.setattr(Trainer, "train", signalled)


def scores_in(folder):
    lines = (Path(folder) / "eval_results.txt").read_text().splitlines()
    return {name: float(value) for name, value in (line.split(" = ") for line in lines)}


def assert_googles_scores(folder, golden):
    """Every line that the original wrote. Ours has more."""
    found, expected = scores_in(folder), scores_in(golden)
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def learned_scores(folder):
    """Those that do not depend on the machine's speed."""
    return {name: value for name, value in scores_in(folder).items() if name != "tokens_per_second"}


def without_times(log):
    return re.sub(r"(?m)^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", "", log)


def tensors_in(folder):
    from bert_tf.checkpoints.locate import locate
    from bert_tf.checkpoints.tf1.bundle import Checkpoint

    return dict(Checkpoint(locate(str(folder)).prefix))


def records_in(path):
    import tensorflow as tf

    return [tf.train.Example.FromString(raw.numpy()) for raw in tf.data.TFRecordDataset(str(path))]


def without_key_biases(tensors):
    """Softmax ignores a key's bias, so its gradient is rounding noise, which Adam magnifies."""
    return {name: value for name, value in tensors.items() if not name.endswith("/key/bias")}


def assert_same_tensors(actual, expected, tolerance=0):
    assert sorted(actual) == sorted(expected)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, atol=tolerance, rtol=0, err_msg=name)


def assert_same_answers(actual, expected, tolerance=1e-5):
    """Of dicts and lists, to any depth."""
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list):
        for found, wanted in zip(actual, expected, strict=True):
            assert_same_answers(found, wanted, tolerance)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=tolerance)
    else:
        assert actual == expected


def as_released(answers):
    """Releases 1 and 2 gave an entity no probability of its own."""
    for answer in answers:
        for entity in answer.get("entities", ()):
            entity.pop("probability", None)
    return answers


def with_settings(name, folder, **settings):
    """A copy of a model of release 1, whose task has these."""
    shutil.copytree(ROOT / "tests/data/release_1" / name, folder)
    stored = json.loads((folder / "bert_tf.json").read_text())
    stored["task"] |= settings
    (folder / "bert_tf.json").write_text(json.dumps(stored | {"format_version": 2}))
    return folder


def copy_model(name, target, config="bert_config.json"):
    """One of the original's micro run folders, with its config and vocabulary put beside it."""
    shutil.copytree(MICRO / name, target)
    shutil.copy(MICRO / config, target / "bert_config.json")
    shutil.copy(MICRO / "vocab.txt", target)
    return target


@functools.cache
def release_folder(name):
    """A Google release as it was published, rebuilt by the reference material's tool."""
    tool = [sys.executable, SHARED / "tools/rebuild_release.py", name]
    with filelock.FileLock(Path(tempfile.gettempdir(), f"bert-tf-{name}.lock")):
        return Path(subprocess.run(tool, capture_output=True, text=True, check=True).stdout.strip())
