"""What a TPU demands, tried on the CPU. The resolver is always a mock."""

import dataclasses
import re
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.distribute.tpu_strategy import TPUStrategyV2 as TPUStrategy

from bert_tf import UserError
from bert_tf.fine_tuning import fine_tune
from bert_tf.model.config import BertConfig
from bert_tf.pretraining import pretrain
from bert_tf.runtime import devices, dry_run
from bert_tf.runtime.options import DeviceOptions
from bert_tf.runtime.tensorflow import tpu
from bert_tf.runtime.tensorflow.devices import TensorFlowDevices
from bert_tf.runtime.tensorflow.steps import Evaluation
from bert_tf.training.trainer import Trainer
from tests.support import PRETRAINING, run, scores_in


@pytest.fixture
def cloud(monkeypatch):
    cloud = mock.Mock()
    cloud.initialize.return_value = mock.Mock(num_tasks=2, num_tpus_per_task=4)
    cloud.strategy.return_value.num_replicas_in_sync = 8
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", cloud.resolver)
    monkeypatch.setattr(tf.config, "experimental_connect_to_cluster", cloud.connect)
    monkeypatch.setattr(tf.tpu.experimental, "initialize_tpu_system", cloud.initialize)
    monkeypatch.setattr(tf.tpu.experimental.DeviceAssignment, "build", cloud.assign)
    monkeypatch.setattr(tf.distribute, "TPUStrategy", cloud.strategy)
    monkeypatch.setattr(devices, "has_tpu_runtime", lambda: True)
    on_hosts(cloud, "first.invalid", "second.invalid")
    tpu._started.cache_clear()
    yield cloud
    tpu._started.cache_clear()


def on_hosts(cloud, *hosts):
    cluster = tf.train.ClusterSpec({"worker": [f"{host}:8470" for host in hosts]})
    cloud.resolver.return_value.cluster_spec = lambda: cluster


@pytest.mark.parametrize(
    ("flags", "name", "place"),
    [
        ({"use_tpu": True}, "local", (None, None)),
        (
            {"distribution_strategy": "tpu", "tpu_name": "local", "num_tpu_cores": 8},
            "local",
            (None, None),
        ),
        (
            {"use_tpu": True, "tpu_name": "pod", "tpu_zone": "z", "gcp_project": "p"},
            "pod",
            ("z", "p"),
        ),
        (
            {"use_tpu": True, "master": "grpc://tpu.invalid:8470"},
            "grpc://tpu.invalid:8470",
            (None, None),
        ),
    ],
)
def test_the_resolver_is_used_in_the_documented_order(cloud, flags, name, place):
    found = devices.connect(DeviceOptions(iterations_per_loop=50, **flags))
    resolver = cloud.resolver.return_value
    assert cloud.mock_calls == [
        *[mock.call.resolver(tpu=name, zone=place[0], project=place[1])] * (1 + (name != "local")),
        *[mock.call.connect(resolver)] * (name != "local"),
        mock.call.initialize(resolver),
        mock.call.strategy(resolver),
    ]
    assert (found.static, found.xla, found.steps_per_call) == (True, False, 50)


def test_fewer_cores_can_be_asked_for(cloud):
    devices.connect(DeviceOptions(use_tpu=True, num_tpu_cores=1))
    cloud.assign.assert_called_once_with(cloud.initialize.return_value, num_replicas=1)
    assert cloud.strategy.call_args.kwargs == {
        "experimental_device_assignment": cloud.assign.return_value
    }


def test_cores_that_lie_unevenly_on_the_hosts_are_refused(cloud):
    cloud.assign.return_value.host_device = lambda replica: replica // 4
    with pytest.raises(UserError, match="6 cores lie unevenly"):
        devices.connect(DeviceOptions(use_tpu=True, tpu_name="pod", num_tpu_cores=6))


def test_a_tpu_is_started_once_and_even_one_core_gets_static_batches(cloud):
    cloud.strategy.return_value.num_replicas_in_sync = 1
    first, second = (devices.connect(DeviceOptions(use_tpu=True)) for _ in range(2))
    cloud.initialize.assert_called_once()
    assert second.strategy.extended.experimental_enable_get_next_as_optional is False
    assert str(first) == "1 TPU core(s)"


def test_the_name_of_this_vm_is_its_local_tpu(cloud):
    on_hosts(cloud, "127.0.0.1")
    devices.connect(DeviceOptions(use_tpu=True, tpu_name="mine"), output_dir="run")
    assert cloud.resolver.call_args.kwargs["tpu"] == "local"
    cloud.connect.assert_not_called()


def test_a_pod_refuses_paths_that_its_hosts_cannot_reach(cloud, colour_flags, tmp_path):
    on_hosts(cloud, "127.0.0.1", "other.invalid")
    pod, shared = {"use_tpu": True, "tpu_name": "pod"}, f"file://{tmp_path}"
    records = f"file://{PRETRAINING['input_file']}"
    for command, flag, flags in [
        ("run_classifier", "output_dir", colour_flags | {"output_dir": tmp_path}),
        ("run_pretraining", "output_dir", {"input_file": records, "output_dir": tmp_path}),
        ("run_pretraining", "input_file", {"input_file": f"{records},{records[7:]}"}),
        ("run_pretraining", "eval_file", {"input_file": records, "eval_file": records[7:]}),
    ]:
        with pytest.raises(UserError, match=f"--{flag}: /.* other hosts cannot reach it"):
            run(command, **{"output_dir": shared, "do_train": True} | flags | pod)
    cloud.connect.assert_not_called()
    assert not list(tmp_path.iterdir())


def test_without_use_tpu_the_other_tpu_flags_do_nothing(cloud):
    assert not devices.connect(DeviceOptions(tpu_name="pod")).is_tpu
    assert not cloud.mock_calls


def test_with_no_tpu_there_is_a_remedy_and_no_fallback(
    cloud, colour_flags, trained, tmp_path, monkeypatch
):
    cloud.initialize.side_effect = tf.errors.NotFoundError(None, None, "TPUs not found.")
    commands = {
        "run_classifier": colour_flags | {"output_dir": tmp_path},
        "run_pretraining": PRETRAINING | {"init_checkpoint": trained, "output_dir": tmp_path},
        "predict": {"model_dir": trained, "text": "a"},
    }
    for command, flags in commands.items():
        with pytest.raises(UserError, match=r"TPUs not found.*setup_tpu.sh.*--tpu_dry_run"):
            run(command, use_tpu=True, **flags)
    monkeypatch.setattr(devices, "has_tpu_runtime", lambda: False)
    with pytest.raises(UserError, match="tensorflow-tpu is not installed"):
        devices.connect(DeviceOptions(use_tpu=True))
    assert not list(tmp_path.iterdir())


slow, large = pytest.mark.slow, [pytest.mark.slow, pytest.mark.large]
OTHERS = ("run_pretraining", "run_tagger", "run_squad")


@pytest.fixture
def task(request, colour_flags, tagger_flags, squad_flags, pretrained):
    """Each trainable task, packed, for six steps. A new task adds its command here."""
    flags = {
        "run_classifier": colour_flags | {"num_train_epochs": 0.7},
        "run_tagger": tagger_flags | {"num_train_epochs": 1.05, "eval_steps": 9},
        "run_squad": squad_flags | {"num_train_epochs": 2, "eval_steps": 9},
        "run_pretraining": PRETRAINING
        | {
            "init_checkpoint": pretrained,
            "num_train_steps": 6,
            "pack_records": True,
            "do_eval": True,
            "max_eval_steps": 6,
        },
    }
    return request.param, flags[request.param]


@pytest.mark.parametrize(
    ("task", "precision"),
    [
        ("run_classifier", "float32"),
        *(pytest.param(name, "bfloat16", marks=slow) for name in ("run_classifier", *OTHERS)),
        *(pytest.param(name, "float32", marks=large) for name in OTHERS),
    ],
    indirect=["task"],
)
def test_steps_compile_whole_and_once_and_run_many_to_a_call(
    task, precision, tmp_path, monkeypatch
):
    like_a_tpu = TensorFlowDevices(precision=precision, is_tpu=True, steps_per_call=4)
    compiled, calls = [], []

    def as_a_tpu_does(step, args):
        """TPUStrategy.run hands the whole step to XLA."""
        for value in args[0].values():
            assert value.shape.is_fully_defined()
            assert value.dtype in (tf.int32, tf.float32)
        compiled.append(
            tf.function(step, jit_compile=True, autograph=False).get_concrete_function(*args)
        )
        return compiled[-1](*args)

    strategy = mock.Mock(wraps=like_a_tpu.strategy, run=as_a_tpu_does, num_replicas_in_sync=1)
    for module in (fine_tune, pretrain):
        monkeypatch.setattr(
            module, "connect", lambda *_, **__: dataclasses.replace(like_a_tpu, strategy=strategy)
        )
    monkeypatch.setattr("bert_tf.training.budget._SECONDS_A_CALL", 1e6)
    train, steps = Trainer.train, Evaluation._steps
    monkeypatch.setattr(Trainer, "train", lambda self, n: calls.append(int(n)) or train(self, n))
    monkeypatch.setattr(
        Evaluation, "_steps", lambda *arguments: calls.append("trace") or steps(*arguments)
    )
    run(task[0], output_dir=tmp_path, **task[1])

    scores_its_start = task[0] == "run_pretraining"
    assert calls == (["trace", 1, 1, 2, 2] if scores_its_start else [1, 1, 2, 2, "trace"])
    assert len(compiled) == 2  # One for training, and one for evaluation.
    assert scores_in(tmp_path)["global_step"] == 6
    for function in compiled:
        tensors = [tensor for op in function.graph.get_operations() for tensor in op.outputs]
        assert not [
            t
            for t in tensors
            if t.dtype == tf.string or re.search("PyFunc|Ragged|^Where$", t.op.type)
        ]
        assert (tf.bfloat16 in {t.dtype for t in tensors}) == (precision == "bfloat16")
        assert {t.dtype for t in tensors if re.search("Softmax|^Sqrt$", t.op.type)} == {tf.float32}


@pytest.mark.parametrize(
    "task", ["run_classifier", *(pytest.param(name, marks=slow) for name in OTHERS)], indirect=True
)
def test_a_dry_run_reports_and_writes_nothing(cloud, task, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tf.distribute, "TPUStrategy", TPUStrategy)
    flags = task[1] | {"use_tpu": True, "tpu_name": "pod", "tpu_dry_run": True, "num_tpu_cores": 2}
    run(task[0], output_dir=tmp_path / "run", export_dir=tmp_path / "served", **flags)
    report = capsys.readouterr().out
    assert "Training: compiled with XLA, and ran 3 step(s) of one of 2 cores" in report
    assert "Evaluation: compiled" in report
    assert report.count("traces under a TPUStrategy") == 2
    assert re.search(r"input_ids \[1, \d, (24|48)\].*\n.*efficiency: [4-9]\d%.*\n.*Memory", report)
    assert re.search(r"GFLOPs, [1-6]?\d% of them on padding. On v5e, that takes at least", report)
    assert not cloud.mock_calls
    assert not list(tmp_path.iterdir())


def test_a_dry_run_counts_the_operations_of_base(capsys):
    """Eight rows of 128 on each of eight cores, half of them empty."""
    model = mock.Mock(encoder=mock.Mock(config=BertConfig(30522)), named_weights=dict)
    mask = np.repeat([1, 0], 4)[None, :, None] * np.ones((1, 8, 128), np.int32)
    batch = dict.fromkeys(["input_ids", "input_mask", "is_real"], mask)
    chips = TensorFlowDevices(is_tpu=True, dry_run_replicas=8, dry_run_chip="v4")
    dry_run.report("Training", 1, "", [batch], model, chips)
    # 8,192 tokens × 3 passes × (2 × 84,934,656 + 4 × 12 × 768 × 128), over 8 × 275e12.
    expected = "4,290.672 GFLOPs, 50% of them on padding. On v4, that takes at least 1.95 ms."
    assert expected in capsys.readouterr().out
