import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf.training.optimizer import LossScale, Optimizer, rate_at
from bert_tf.training.options import EpochOptions, Schedule, TrainOptions


def one_step(gradient, scale=1.0, **options):
    weights = {name: keras.Variable([3.0, 4.0]) for name in ("dense/kernel", "LayerNorm/gamma")}
    optimizer = Optimizer(weights, TrainOptions(**options))
    gradients = dict.fromkeys(weights, tf.constant(gradient))
    optimizer.apply(gradients, tf.constant(0.1), tf.constant(0), tf.constant(scale))
    return {name: value.numpy() for name, value in (weights | optimizer.slots).items()}


def test_the_schedule_of_mrpc():
    schedule = Schedule.of_epochs(3668, 32, EpochOptions())
    assert (schedule.steps, schedule.warmup_steps) == (343, 34)
    rates = [float(rate_at(tf.constant(step), 343, 1.0, schedule)) for step in (0, 17, 34, 343)]
    assert rates == pytest.approx([0, 0.5, 1 - 34 / 343, 0])


def test_no_bias_correction_and_no_decay_of_layer_norm():
    state = one_step([0.5, -0.5])
    change = 0.05 / (np.sqrt(0.001 * 0.25) + 1e-6) * np.array([1, -1])
    np.testing.assert_allclose(state["LayerNorm/gamma"], [3, 4] - 0.1 * change, rtol=1e-6)
    decayed = [3, 4] - 0.1 * (change + np.array([0.03, 0.04]))
    np.testing.assert_allclose(state["dense/kernel"], decayed, rtol=1e-6)


def test_bias_correction_makes_the_first_step_the_rate():
    state = one_step([0.5, -0.5], adam_bias_correction=True)
    np.testing.assert_allclose(state["LayerNorm/gamma"], [2.9, 4.1], rtol=1e-5)


def test_gradients_are_unscaled_then_clipped_together():
    np.testing.assert_allclose(one_step([50.0, 50.0])["dense/kernel/adam_m"], 0.05, rtol=1e-6)
    np.testing.assert_allclose(one_step([1.0, 1.0], 8.0)["dense/kernel/adam_m"], 1 / 80, rtol=1e-6)


def test_lamb_moves_a_weight_by_the_rate_times_its_norm():
    moved = one_step([0.1, -0.3], optimizer="lamb")["dense/kernel"] - [3, 4]
    assert np.linalg.norm(moved) == pytest.approx(0.5, rel=1e-5)


def test_an_overflow_moves_nothing_and_halves_the_loss_scale():
    state = one_step([np.inf, 1.0])
    assert state["dense/kernel"].tolist() == [3, 4]
    assert not state["dense/kernel/adam_v"].any()
    scale = LossScale(enabled=True)
    assert scale.update(tf.constant(False))
    assert float(scale.value) == 2**14
    scale.calm.assign(LossScale.CALM_STEPS - 1)
    scale.update(tf.constant(True))
    assert float(scale.value) == 2**15


def test_a_shorter_decay_keeps_the_rate_at_its_peak():
    schedule = Schedule(100, 10, decay_proportion=0.4)
    rates = [float(rate_at(tf.constant(step), 100, 1.0, schedule)) for step in (5, 10, 60, 90, 100)]
    assert rates == pytest.approx([0.5, 1, 1, 0.25, 0])


@pytest.mark.parametrize("shape", [(8, 8), (8, 32), (32, 8)])
def test_muon_moves_a_blocks_matrix_evenly_along_its_gradient(shape):
    name = "bert/encoder/layer_0/output/dense/kernel"
    weights = {n: keras.Variable(tf.zeros(shape)) for n in (name, "bert/pooler/dense/kernel")}
    left, _, right = np.linalg.svd(np.random.default_rng(0).normal(size=shape), False)
    gradient = tf.constant(left * np.geomspace(1, 0.02, 8) @ right, tf.float32)
    optimizer = Optimizer(weights, TrainOptions(optimizer="muon"))
    for scale in (np.nan, 1.0):  # A step that overflows leaves no trace.
        optimizer.apply(dict.fromkeys(weights, gradient * scale), 1.0, tf.constant(0), 1.0)
    along = -left.T @ weights[name].numpy() @ right.T / (0.2 * max(shape) ** 0.5)
    np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-3)
    np.testing.assert_allclose(np.diag(along), 0.92, atol=0.3)
    assert [slot for slot in optimizer.slots if "adam_v" in slot] == [
        "bert/pooler/dense/kernel/adam_v"
    ]
