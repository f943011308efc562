"""JAX gives the numbers of Google's BERT code and of TensorFlow, in the same folders."""

import concurrent.futures
import importlib.util
import multiprocessing
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.backends import native
from bert_tf.runtime.devices import connect
from bert_tf.runtime.options import DeviceOptions
from tests.model.test_encoder import INPUTS
from tests.model.test_variants import VARIANTS
from tests.runtime import numpy_steps, on_jax
from tests.runtime.test_tracing import CASES, no_flags, number_flags, record_flags  # noqa: F401
from tests.support import (
    GOLDEN,
    MICRO,
    PRETRAINING,
    ROOT,
    SHARED,
    TINY,
    TWELVE_STEPS,
    assert_googles_scores,
    assert_same_answers,
    assert_same_tensors,
    environment,
    learned_scores,
    needs_shared,
    release_folder,
    run,
    run_process,
    scores_in,
    tensors_in,
    without_key_biases,
)
from tests.training.test_survival import two_workers, wait_for_a_new_checkpoint

slow, large = pytest.mark.slow, [pytest.mark.slow, pytest.mark.large]
TEXTS = [
    f"Ada lifted the {w} kettle." + " b" * n for n, w in enumerate(["red", "old", "shiny"] * 3)
]


def some_large(names, *in_ci):
    return [pytest.param(name, marks=slow if name in in_ci else large) for name in names]


@pytest.fixture(scope="module")
def jax():
    """Calls a function of `on_jax` in a process where Keras runs on JAX."""
    context = multiprocessing.get_context("spawn")
    with concurrent.futures.ProcessPoolExecutor(1, context, on_jax.set_up) as process:
        yield lambda *call, **named: process.submit(*call, **named).result()


@pytest.mark.parametrize(
    ("devices", "sharded"),
    [(4, True), *(pytest.param(*other, marks=large) for other in [(1, False), (4, False)])],
)
def test_twelve_steps_give_the_originals_weights_and_slots(jax, tmp_path, devices, sharded):
    _, compiled, shares = jax(
        on_jax.run_and_weigh,
        "run_pretraining",
        **TWELVE_STEPS,
        output_dir=tmp_path,
        max_eval_steps=2,
        num_cpu_devices=devices,
        shard_weights=sharded,
    )
    found = tensors_in(tmp_path)
    assert_same_tensors(found, tensors_in(MICRO / "twelve_steps"), 2e-5)
    assert found["global_step"].dtype == np.int64
    assert_googles_scores(tmp_path, MICRO / "twelve_steps")
    assert compiled == 2  # Training, and evaluation.
    assert {shares[name] for name in found if found[name].ndim == 2} == {1 / 4 if sharded else 1}


def test_steps_on_numpy_batches_need_no_tensorflow_and_give_its_results(tmp_path):
    line = [sys.executable, numpy_steps.__file__, tmp_path / "results.npz"]
    subprocess.run(line, env=environment(**on_jax.ENVIRONMENT), check=True)
    found = np.load(tmp_path / "results.npz")

    batches = list(numpy_steps.packed_batches())
    stacked = {name: np.stack([batch[name] for batch in batches]) for name in batches[0]}
    expected = numpy_steps.train(lambda host: tf.data.Dataset.from_tensor_slices(stacked))
    assert_same_tensors(without_key_biases(found), without_key_biases(expected), 1e-5)
    assert found["global_step"] == numpy_steps.STEPS
    assert np.abs(found["bert/encoder/layer_0/output/dense/kernel/adam_m"]).max() > 1e-3


@pytest.mark.slow
def test_each_row_is_answered_once_and_in_order_on_eight_devices(jax, trained):
    found = jax(on_jax.predict, trained, TEXTS, num_cpu_devices=8)
    assert_same_answers(found, bert_tf.load(trained).predict(TEXTS))


def test_what_is_missing_is_named(jax, trained, monkeypatch):
    flags = {"model_dir": trained, "text": "a"}
    with pytest.raises(UserError, match=r"JAX finds no TPU.*pip install 'jax\[tpu\]'.*tpu_dry_run"):
        jax(on_jax.run, "predict", use_tpu=True, **flags)
    with pytest.raises(UserError, match=r'already runs on tensorflow.*KERAS_BACKEND"\] = "jax"'):
        bert_tf.load(trained, backend="jax")
    with pytest.raises(UserError, match="Add --backend=jax"):
        connect(DeviceOptions(shard_weights=True))
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"pip install jax"):
        run("predict", backend="jax", **flags)


def test_only_a_named_tpu_joins_other_hosts(jax):
    assert jax(on_jax.connect_to_a_mock_tpu) == ("4 TPU core(s), through JAX", 50, 0)
    assert jax(on_jax.connect_to_a_mock_tpu, num_tpu_cores=2)[0].startswith("2 TPU")
    assert jax(on_jax.connect_to_a_mock_tpu, tpu_name="pod")[2] == 1
    with pytest.raises(UserError, match="no TPU by its address"):
        jax(on_jax.connect_to_a_mock_tpu, master="grpc://tpu.invalid:8470")


def test_a_pod_refuses_a_folder_that_only_one_host_has(jax):
    pod = {"tpu_name": "pod", "hosts": 2}
    with pytest.raises(UserError, match=r"--output_dir: run is on this machine"):
        jax(on_jax.connect_to_a_mock_tpu, shared={"output_dir": "run"}, **pod)
    shared = {"output_dir": "file:///disk/run", "input_file": "records"}  # Each reads its own.
    assert jax(on_jax.connect_to_a_mock_tpu, shared=shared, **pod)[2] == 1


def test_dropout_takes_a_tpus_own_generator_and_elsewhere_the_hash(jax):
    on_a_tpu, on_a_gpu, factors = jax(on_jax.lower_dropout)
    assert "rng_bit_generator" in on_a_tpu
    assert not re.search("rng_bit_generator|threefry", on_a_gpu)
    expected = native.dropout_factors(tf.zeros([40, 50]), 0.1, tf.constant([1, -2]))
    np.testing.assert_array_equal(factors, expected)


def test_training_alone_may_drop_digits_and_gets_its_batches_from_another_thread(jax):
    training, evaluation, feeders = jax(on_jax.lower_both_steps)
    assert "HIGHEST" not in training
    assert evaluation.count("HIGHEST, HIGHEST") == evaluation.count("hlo.dot_general") > 0
    assert feeders == {"feed_0"}


@needs_shared
@pytest.mark.parametrize(
    "release", some_large(sorted(path.stem for path in (GOLDEN / "activations").iterdir()), TINY)
)
def test_activations_equal_the_originals(jax, release):
    golden = np.load(GOLDEN / f"activations/{release}.npz")
    outputs = jax(on_jax.encode, release_folder(release), {name: golden[name] for name in INPUTS})
    real = golden["input_mask"] > 0
    found = outputs["sequence_output"][..., :32][real], outputs["pooled_output"]
    wanted = golden["sequence_output"][real], golden["pooled_output"]
    errors = [np.abs(ours - theirs).max() for ours, theirs in zip(found, wanted, strict=True)]
    print(f"{release}: {max(errors):.1e}")
    assert max(errors) < 1e-4


@pytest.mark.parametrize("attention", some_large(VARIANTS))
def test_each_kind_of_attention_has_tensorflows_gradients(jax, attention):
    found = jax(on_jax.logits_and_gradients, attention, recompute=True)
    assert_same_tensors(found, on_jax.logits_and_gradients(attention), 1e-5)


@pytest.mark.slow
@pytest.mark.large
def test_attention_is_fused_on_a_recent_gpu_in_half_precision_without_dropout(jax):
    plain, fused, asked = jax(on_jax.with_a_mock_gpu, "8.9", "mixed_float16", None)
    assert asked == ["cudnn"]
    np.testing.assert_allclose(fused, plain, atol=1e-2)
    others = [("7.5", "mixed_float16", None), ("8.9", "float32", None)]
    for other in [*others, ("8.9", "mixed_float16", np.array([1, 2]))]:
        assert not jax(on_jax.with_a_mock_gpu, *other)[2]


@pytest.mark.slow
@pytest.mark.large
def test_the_rest_of_the_python_api_works_with_keras_on_jax(jax, pretrained, tmp_path):
    found = jax(on_jax.use_the_other_functions, pretrained, tmp_path / "jax.html")
    wanted = on_jax.use_the_other_functions(pretrained, tmp_path / "tensorflow.html")
    assert_same_answers(list(found), list(wanted))
    losses = jax(on_jax.fit_in_keras, pretrained, INPUTS)
    assert losses[-1] < losses[0] / 5


@pytest.mark.slow
@pytest.mark.large
def test_the_device_check_has_the_same_golden_values(jax, tmp_path):
    printed = jax(on_jax.check_device, scratch_dir=tmp_path, num_cpu_devices=2)
    assert "as 2 replicas, through JAX, all are within" in printed
    assert "examples a second" in printed


@pytest.mark.slow
def test_the_device_check_runs_on_two_hosts(tmp_path, capfd):
    (tmp_path / "sitecustomize.py").write_text(on_jax.QUICK_CHECK)
    flags = {"backend": "jax", "scratch_dir": tmp_path / "shared"}
    variables = on_jax.ENVIRONMENT | {"PYTHONPATH": f"{tmp_path}:{ROOT}"}
    with two_workers(flags, "check_device", **variables) as workers:
        assert [worker.wait(400) for worker in workers] == [0, 0]
    assert capfd.readouterr().out.count("2 replicas, through JAX, all are within") == 2
    assert not list((tmp_path / "shared").iterdir())


def flags_of(name, request):
    flags = request.getfixturevalue(CASES[name].base) | CASES[name].flags
    return {flag: value(request) if callable(value) else value for flag, value in flags.items()}


# ELECTRA's samples and the own head's dropout are random, so the back ends differ there.
SAME = [
    n for n, case in CASES.items() if "run_" in case.command and n not in ("electra", "own head")
]


@pytest.mark.parametrize("name", some_large(SAME, "tagger"))
def test_tensorflow_goes_on_with_a_run_of_jax_as_jax_does(jax, name, request, undropped, tmp_path):
    command, flags = CASES[name].command, flags_of(name, request)
    flags |= {"init_checkpoint": undropped, "precision": None, "save_checkpoints_steps": 2}
    if command != "run_pretraining":
        flags |= {"num_train_epochs": 0.6, "learning_rate": 1e-3}
        flags |= {} if name in ("embedder", "squad") else {"head_dropout": 0}
        flags |= {"num_train_epochs": 1.5} if name in ("squad", "regression") else {}
        flags |= {"train_batch_size": 4} if name == "regression" else {}
    ours, theirs = tmp_path / "jax", tmp_path / "tensorflow"
    jax(on_jax.run, command, output_dir=ours, **flags)
    shutil.copytree(ours, theirs)
    for path in [theirs / "checkpoint", *theirs.glob("model.ckpt-*")]:
        if not path.name.startswith("model.ckpt-2."):
            path.unlink()
    assert tensors_in(theirs)["global_step"] == 2 < tensors_in(ours)["global_step"]
    run(command, output_dir=theirs, **flags)
    assert_same_tensors(*(without_key_biases(tensors_in(f)) for f in (ours, theirs)), 1e-4)
    if (ours / "eval_results.txt").exists():
        assert learned_scores(ours) == pytest.approx(learned_scores(theirs), abs=1e-3)


@pytest.mark.parametrize("name", some_large(CASES, "classifier"))
def test_a_dry_run_lowers_the_steps_for_tpus_and_gpus(jax, name, request, tmp_path):
    command, flags = CASES[name].command, flags_of(name, request)
    flags |= {"output_dir": tmp_path / "run"} if command.startswith("run_") else {}
    flags |= {"output_file": tmp_path / "out.jsonl"} if "output_file" in flags else {}
    flags |= {"shard_weights": True} if command.startswith("run_") else {}
    flags |= {"use_tpu": True, "num_tpu_cores": 2}
    report, lowered = jax(on_jax.dry_run, command, **flags)
    assert lowered == [("tpu", 2), ("cuda", 2)] * CASES[name].traces
    assert report.count("lowers for the TPU platform") == CASES[name].traces
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_it_goes_on_with_a_run_of_tensorflow_on_eight_devices(jax, undropped, one_device, tmp_path):
    flags = PRETRAINING | {"init_checkpoint": undropped, "output_dir": tmp_path}
    on_jax.run_until(2, "run_pretraining", **flags)
    split = {"num_cpu_devices": 8, "shard_weights": True, "gradient_accumulation_steps": 2}
    jax(on_jax.run, "run_pretraining", **flags, **split)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(one_device), 1e-5)


@pytest.mark.slow
@pytest.mark.large
def test_an_own_head_learns_resumes_exactly_and_exports(jax, own_head_flags, tmp_path):
    whole, cut, served = (tmp_path / name for name in ("whole", "cut", "served"))
    jax(on_jax.run, "run_classifier", output_dir=whole, **own_head_flags)
    jax(on_jax.run_until, 7, "run_classifier", output_dir=cut, **own_head_flags)
    printed, _ = jax(
        on_jax.run, "run_classifier", output_dir=cut, export_dir=served, **own_head_flags
    )
    assert_same_tensors(tensors_in(cut), tensors_in(whole))
    assert "To serve it" in printed
    answers = bert_tf.load(served).predict(["the red kettle"] * 2, numbers=[[1, 0], [900, 0]])
    assert [answer["label"] for answer in answers] == ["cheap", "dear"]


@pytest.mark.slow
@pytest.mark.large
def test_each_replica_and_each_step_gets_its_own_dropout(jax, pretrained, tmp_path):
    flags = PRETRAINING | {"init_checkpoint": pretrained, "output_dir": tmp_path}
    seeds = jax(on_jax.seeds_of_replicas, "run_pretraining", num_cpu_devices=2, **flags)
    assert len(set(seeds)) == 2 * PRETRAINING["num_train_steps"]


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_follows_float32(jax, undropped, one_device, tmp_path, precision):
    flags = PRETRAINING | {"init_checkpoint": undropped, "precision": precision}
    jax(on_jax.run, "run_pretraining", output_dir=tmp_path, **flags)
    found, name = tensors_in(tmp_path), "bert/encoder/layer_0/output/dense/kernel/adam_m"
    assert found[name].dtype == np.float32
    assert ("loss_scale/value" in found) == (precision == "float16")
    assert 0.99 < np.corrcoef(found[name].ravel(), tensors_in(one_device)[name].ravel())[0, 1] < 1


@pytest.mark.slow
def test_two_hosts_lose_nothing_when_one_is_killed(jax, pretrained, tmp_path, monkeypatch, capfd):
    flags = PRETRAINING | {"init_checkpoint": pretrained, "shard_weights": True}
    flags |= {"num_train_steps": 60, "save_checkpoints_steps": 5, "do_eval": True}
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    jax(on_jax.run, "run_pretraining", output_dir=whole, num_cpu_devices=2, **flags)
    for name in on_jax.ENVIRONMENT.keys() - {"KERAS_BACKEND"}:  # The flag must choose it.
        monkeypatch.setenv(name, on_jax.ENVIRONMENT[name])
    flags |= {"backend": "jax", "output_dir": cut}
    with two_workers(flags) as (chief, other):
        wait_for_a_new_checkpoint(cut, chief)
        other.kill()
        assert chief.wait(300) == 75
    assert "Error: A worker or a TPU host stopped answering" in capfd.readouterr().err
    assert tensors_in(cut)["global_step"] < 60
    with two_workers(flags) as workers:
        assert [worker.wait(300) for worker in workers] == [0, 0]
    assert_same_tensors(tensors_in(cut), tensors_in(whole))
    assert learned_scores(cut) == pytest.approx(learned_scores(whole), abs=1e-6)


@needs_shared
@pytest.mark.slow
@pytest.mark.large
def test_tiny_learns_sst2(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    flags = {"task_name": "sst-2", "data_dir": SHARED / "data/glue/SST-2", "max_seq_length": 64}
    flags |= {"learning_rate": 1e-4, "num_train_epochs": 2, "do_train": True, "do_eval": True}
    done = run_process(
        "run_classifier", backend="jax", init_checkpoint=TINY, output_dir=tmp_path, **flags
    )
    assert done.returncode == 0, done.stderr
    assert scores_in(tmp_path)["eval_accuracy"] >= 0.81
