"""What a run says of its devices, and the check that their owners can run."""

import json
import re
from unittest import mock

import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.export import exporting
from bert_tf.pretraining import device_check
from bert_tf.runtime import devices
from bert_tf.runtime.options import DeviceOptions
from bert_tf.runtime.tensorflow.devices import TensorFlowDevices
from bert_tf.training import trainer
from tests.support import run

no_gpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="has a GPU")


@no_gpu
def test_a_run_names_its_devices(caplog):
    devices.connect(DeviceOptions(num_cpu_devices=2))
    assert "Running on the CPU, as 2 replicas." in caplog.messages


def test_a_gpu_is_named(monkeypatch):
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: [mock.Mock()])
    monkeypatch.setattr(
        tf.config.experimental, "get_device_details", lambda _: {"device_name": "L4"}
    )
    assert str(TensorFlowDevices()) == "1 GPU(s): L4"


@no_gpu
@pytest.mark.parametrize(("visible", "warns"), [("0", True), ("", False), ("-1", False)])
def test_a_gpu_that_is_unusable_is_reported_unless_hidden(
    tmp_path, monkeypatch, caplog, visible, warns
):
    monkeypatch.setattr(devices, "_GPU_FILES", str(tmp_path / "nvidia[0-9]*"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    devices.connect(DeviceOptions())
    assert "tensorflow[and-cuda]" not in caplog.text
    (tmp_path / "nvidia0").touch()
    devices.connect(DeviceOptions())
    assert ("tensorflow[and-cuda]" in caplog.text) == warns


@no_gpu
def test_an_idle_tpu_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(devices, "has_tpu_runtime", lambda: True)
    devices.connect(DeviceOptions())
    assert "add --use_tpu" in caplog.text


def test_the_chief_comes_first_among_the_workers(monkeypatch):
    cluster = {"worker": ["a.invalid:1", "b.invalid:1"], "chief": ["c.invalid:1"]}
    config = {"cluster": cluster, "task": {"type": "worker", "index": 1}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert devices.cluster_of_workers() == (["c.invalid:1", "a.invalid:1", "b.invalid:1"], 2)


@pytest.mark.parametrize(
    "config", ["", "[]", "{}", '{"cluster": {}, "task": {"type": "worker", "index": 0}}']
)
def test_a_tf_config_that_does_not_place_this_worker_is_refused(config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", config)
    with pytest.raises(UserError, match="needs TF_CONFIG"):
        devices.cluster_of_workers()


def test_an_export_is_checked_on_the_cpu_whatever_the_default_device(
    trained, tmp_path, monkeypatch
):
    places = set()

    def write(predictor, *_):
        places.update(w.value.device for w in predictor.model.named_weights().values())
        places.add(tf.add(1, 1).device)

    monkeypatch.setattr(exporting, "_write_version", write)
    monkeypatch.setattr(exporting, "explain", lambda *_: None)
    with tf.device("CPU:1"):  # It stands for a GPU.
        run("export", model_dir=trained, export_dir=tmp_path)
    assert places == {"/job:localhost/replica:0/task:0/device:CPU:0"}


@pytest.fixture
def quick_check(monkeypatch):
    monkeypatch.setattr(device_check, "TIMED_MODEL", bert_tf.BertConfig(64, 8, 1, 1, 8))
    monkeypatch.setattr(device_check, "TIMED_SECONDS", 0)


@pytest.mark.slow
def test_the_checks_golden_values_are_the_cpus(quick_check, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(device_check, "TOLERANCE", 2e-4)
    run("check_device", scratch_dir=tmp_path, num_cpu_devices=2)
    assert re.search(r"all are within.*\n.*batches of 64: .* examples a", capsys.readouterr().out)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_check_fails_on_a_device_that_trains_wrongly(quick_check, monkeypatch):
    rate_at = trainer.rate_at
    monkeypatch.setattr(trainer, "rate_at", lambda *arguments: rate_at(*arguments) / 2)
    with pytest.raises(UserError, match="not within 3% of a CPU's: Masked-word loss"):
        run("check_device")
