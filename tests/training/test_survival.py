"""Runs that are stopped, killed, or starved of disk."""

import contextlib
import json
import random
import resource
import signal
import socket
import subprocess
import time

import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError, storage
from bert_tf.checkpoints.locate import checkpoints_in, newest_checkpoint
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.errors import Interrupted
from bert_tf.outputs import Folder
from bert_tf.training.lock import claim
from tests.support import (
    MICRO,
    PRETRAINING,
    assert_same_tensors,
    command_line,
    copy_model,
    environment,
    run,
    scores_in,
    signal_at,
    tensors_in,
    without_key_biases,
)


def test_a_signal_saves_and_the_same_command_reaches_the_same_weights(
    colour_flags, trained, tmp_path, monkeypatch
):
    signal_at(monkeypatch, signals := {13: signal.SIGTERM, 50: signal.SIGINT})
    for step in signals:
        with pytest.raises(Interrupted, match=f"Stopped at step {step + 1} and saved"):
            run("run_classifier", output_dir=tmp_path, **colour_flags)
    run("run_classifier", output_dir=tmp_path, **colour_flags)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(trained))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_checkpoint(tmp_path):
    folder = copy_model("pretrained", tmp_path / "run")
    flags = PRETRAINING | {"learning_rate": 1e35, "num_train_steps": 400}
    with pytest.raises(
        UserError, match=r"stopped being finite .* keeps the checkpoint of step 300"
    ):
        run("run_pretraining", output_dir=folder, **flags)
    assert_same_tensors(tensors_in(folder), tensors_in(MICRO / "pretrained"))


def test_a_save_that_runs_out_of_room_leaves_the_last_checkpoint(tmp_path):
    bundle.write(f"{tmp_path}/model.ckpt-1", {"weight": tf.ones(10)})
    bundle.list_steps(Folder(str(tmp_path)), 1, None, bundle.Keeping())
    before, limits = sorted(tmp_path.iterdir()), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(UserError, match=r"Could not write .*model.ckpt-2.*intact"):
            bundle.write(f"{tmp_path}/model.ckpt-2", {"weight": tf.zeros(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert sorted(tmp_path.iterdir()) == before
    assert tensors_in(tmp_path)["weight"].sum() == 10


def test_two_runs_cannot_share_a_folder(colour_flags, tmp_path):
    with claim(str(tmp_path)), pytest.raises(UserError, match="Another run is using"):
        run("run_classifier", output_dir=tmp_path, **colour_flags)
    with claim("ram://shared") as older, claim("ram://shared") as newer:
        older()
        newer()
        newer()
        with pytest.raises(UserError, match="Another run is using"):
            older()


@pytest.mark.slow
def test_every_path_may_be_in_a_bucket(colour_flags, pretrained):
    for path in (*pretrained.iterdir(), MICRO / "corpus.txt", colour_flags["train_file"]):
        with storage.writing(f"ram://bucket/in/{path.name}") as file:
            file.write(path.read_bytes())
    model = {"init_checkpoint": "ram://bucket/in"}
    corpus = {"input_file": "ram://bucket/in/corpus*", "max_seq_length": 32, "dupe_factor": 1}
    run(
        "create_pretraining_data",
        output_file="ram://bucket/records",
        num_shards=2,
        **corpus,
        **model,
    )
    records = PRETRAINING | {
        "input_file": "ram://bucket/records-*",
        "output_dir": "ram://bucket/pre",
    }
    run("run_pretraining", **records, **model)
    files = {"train_file": "ram://bucket/in/train.tsv", "dev_file": "ram://bucket/in/train.tsv"}
    places = {
        "init_checkpoint": "ram://bucket/pre",
        "output_dir": "ram://bucket/run",
        "export_dir": "ram://bucket/served",
    }
    run("run_classifier", save_checkpoints_steps=20, **colour_flags | files | places)
    assert len(checkpoints_in("ram://bucket/run")) == 5
    assert b"eval_accuracy = 1.0" in storage.read_bytes("ram://bucket/run/eval_results.txt")
    assert storage.names_in("ram://bucket/served") == [
        "1",
        "batching.config",
        "compose.yaml",
        "models.config",
    ]
    assert (
        bert_tf.load("ram://bucket/served").predict(["Ada lifted the old kettle."])[0]["label"]
        == "old"
    )


@contextlib.contextmanager
def started(command, flags, **variables):
    line = command_line(command, **flags)
    with subprocess.Popen(line, env=environment(**variables)) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_a_new_checkpoint(folder, process):
    before, deadline = newest_checkpoint(str(folder)), time.monotonic() + 300
    while newest_checkpoint(str(folder)) == before:
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.slow
@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.large)])
def test_kills_and_signals_at_random_moments_change_nothing(colour_flags, tmp_path, kills):
    flags = colour_flags | {"num_train_epochs": 60, "dev_file": None}
    run("run_classifier", output_dir=tmp_path / "whole", **flags)
    # With a save after every step, most kills land in one.
    flags, rng = (
        flags | {"output_dir": tmp_path / "cut", "save_checkpoints_steps": 1},
        random.Random(0),
    )
    statuses = {signal.SIGKILL: -signal.SIGKILL, signal.SIGTERM: 143, signal.SIGINT: 130}
    for number in [signal.SIGKILL] * kills + [signal.SIGTERM, signal.SIGINT]:
        with started("run_classifier", flags) as process:
            wait_for_a_new_checkpoint(tmp_path / "cut", process)
            time.sleep(rng.uniform(0, 0.15))
            process.send_signal(number)
            assert process.wait(60) == statuses[number]
    run("run_classifier", **flags | {"save_checkpoints_steps": 1000})
    assert_same_tensors(tensors_in(tmp_path / "cut"), tensors_in(tmp_path / "whole"))


@contextlib.contextmanager
def two_workers(flags, command="run_pretraining", **variables):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        cluster = {"worker": [f"127.0.0.1:{probe.getsockname()[1]}" for probe in (a, b)]}
    flags = flags | {"distribution_strategy": "multi_worker_mirrored"}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in (0, 1)
    ]
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(started(command, flags, TF_CONFIG=config, **variables))
            for config in configs
        ]


@pytest.mark.slow
def test_two_worker_processes_give_one_devices_weights_and_scores(undropped, one_device, tmp_path):
    flags = PRETRAINING | {"do_eval": True, "eval_file": PRETRAINING["input_file"]}
    with two_workers(
        flags | {"init_checkpoint": undropped, "output_dir": tmp_path / "two"}
    ) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    assert_same_tensors(tensors_in(tmp_path / "two"), tensors_in(one_device), 1e-5)
    run(
        "run_pretraining",
        init_checkpoint=one_device,
        output_dir=tmp_path / "one",
        **flags | {"do_train": False},
    )
    found, expected = scores_in(tmp_path / "two"), scores_in(tmp_path / "one")
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-4)


@pytest.mark.slow
def test_a_killed_worker_loses_nothing(pretrained, tmp_path):
    flags = PRETRAINING | {
        "init_checkpoint": pretrained,
        "num_train_steps": 60,
        "save_checkpoints_steps": 5,
    }
    run("run_pretraining", output_dir=tmp_path / "whole", num_cpu_devices=2, **flags)
    flags |= {"output_dir": tmp_path / "cut"}
    with two_workers(flags) as (chief, other):
        wait_for_a_new_checkpoint(tmp_path / "cut", chief)
        other.kill()
        assert chief.wait(300) != 0
    assert tensors_in(tmp_path / "cut")["global_step"] < 60
    with two_workers(flags) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    cut, whole = (without_key_biases(tensors_in(tmp_path / name)) for name in ("cut", "whole"))
    assert_same_tensors(cut, whole, 1e-5)
