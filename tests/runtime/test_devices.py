"""What a run says of its devices, and the check that their owners can run."""

import json
import re
from unittest import mock

import pytest
import tensorflow as tf
from official.common import distribute_utils

import bert_tf
from bert_tf import UserError
from bert_tf.export import exporting
from bert_tf.pretraining import device_check
from bert_tf.runtime import devices
from bert_tf.runtime.options import DeviceOptions, InferenceDeviceOptions
from bert_tf.runtime.runner import Runner
from bert_tf.runtime.tensorflow import devices as tf_devices
from bert_tf.training import trainer
from bert_tf.training.trainer import Trainer
from tests.support import run

no_gpu = pytest.mark.skipif(bool(tf.config.list_physical_devices("GPU")), reason="has a GPU")


@no_gpu
def test_a_run_names_its_devices(caplog):
    devices.connect(DeviceOptions(num_cpu_devices=2))
    assert "Running on the CPU, as 2 replicas." in caplog.messages


@pytest.fixture
def gpus(monkeypatch):
    """Makes up GPUs of these compute capabilities, and gives a mock of what they are told."""

    def made_up(*capabilities):
        every = [mock.Mock(capability=capability) for capability in capabilities]
        visible, told = list(every), mock.Mock()

        def details(gpu):
            return {"device_name": "L4", "compute_capability": gpu.capability}

        def set_visible(some, kind):
            visible[:] = some

        monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: every)
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: list(visible))
        monkeypatch.setattr(tf.config, "set_visible_devices", set_visible)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", details)
        monkeypatch.setattr(tf.config.experimental, "set_memory_growth", told.grow)
        monkeypatch.setattr(distribute_utils, "get_distribution_strategy", told.strategy)
        monkeypatch.setattr(tf_devices, "_strategy", tf_devices._strategy.__wrapped__)
        return told

    return made_up


def test_only_training_takes_all_the_gpus_and_all_their_memory(gpus):
    told = gpus((8, 9), (8, 9))
    devices.connect_unannounced(DeviceOptions(), {})
    assert told.mock_calls == [mock.call.strategy("mirrored", num_gpus=2)]
    for options in (None, InferenceDeviceOptions()):
        told.reset_mock()
        assert str(devices.connect(options)) == "1 GPU(s): L4"
        assert (told.strategy.call_count, told.grow.call_count) == (0, 2)


def test_a_gpu_that_tensorflow_would_abort_on_is_left_to_jax(gpus, tmp_path, monkeypatch, caplog):
    gpus((12, 0))
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_GPU_FILES", str(tmp_path / "nvidia0"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert not devices.connect(DeviceOptions()).has_gpu
    assert re.search(r"cannot use it.*capability 12.*--backend=jax", caplog.messages[-1])


def test_only_a_training_step_may_drop_digits_of_float32(colour_flags, tmp_path, monkeypatch):
    is_rounding = tf.config.experimental.tensor_float_32_execution_enabled
    seen = set()
    for name, owner, method in (("step", Trainer, "step"), ("answer", Runner, "run_windows")):
        plain = getattr(owner, method)
        monkeypatch.setattr(
            owner, method, lambda *a, f=plain, n=name: seen.add((n, is_rounding())) or f(*a)
        )
    tf.config.experimental.enable_tensor_float_32_execution(True)
    run("run_classifier", output_dir=tmp_path, **colour_flags | {"num_train_epochs": 0.3})
    assert seen == {("step", True), ("answer", False)}


@pytest.mark.parametrize(("capability", "says"), [((8, 0), True), ((7, 5), False)])
def test_training_says_when_it_multiplies_in_tf32(gpus, caplog, capability, says):
    gpus(capability)
    devices.connect(InferenceDeviceOptions())
    assert "TF32" not in caplog.text
    devices.connect(DeviceOptions())
    assert ("TF32" in caplog.text) == says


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


def test_a_model_too_large_for_onnx_is_refused(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("bert_tf.inference.engines.keras_model._MAX_ONNX_WEIGHTS", 1000)
    with pytest.raises(UserError, match="cannot hold a model of over 2 GB"):
        run("export", model_dir=trained, export_dir=tmp_path / "served", format="onnx")
    assert not list(tmp_path.iterdir())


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
