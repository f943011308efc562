from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from bert_tf.backends import native
from bert_tf.runtime.tensorflow import tpu

SIZE = 200_000
NOISE = 4.5 / SIZE**0.5  # Of a correlation: one in 150,000 is larger by chance.


def mask(seed, rate=0.1):
    return native.dropout_factors(tf.zeros([SIZE]), rate, tf.constant(seed)).numpy() > 0


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.9])
def test_the_share_that_is_dropped(rate):
    assert 1 - mask([1, 2], rate).mean() == pytest.approx(rate, abs=NOISE / 2)


@pytest.mark.parametrize("other", [[0, 1], [1, 0], [-1, 0], [0, -(2**31)]])
def test_masks_of_neighbouring_seeds_are_unrelated_even_when_shifted(other):
    first, second = mask([0, 0]), mask(other)
    for shift in (-1, 0, 1):
        assert abs(np.corrcoef(first, np.roll(second, shift))[0, 1]) < NOISE


def test_no_place_tells_of_another():
    kept = mask([3, 4])
    for distance in (1, 2, 3, 64, 128, 384, 768, 1024, 65536):
        assert abs(np.corrcoef(kept, np.roll(kept, distance))[0, 1]) < NOISE


def test_a_shape_that_is_unknown_gets_the_same_mask():
    def factors(values):
        return native.dropout_factors(values, 0.1, tf.constant([1, 2]))

    traced = tf.function(factors, [tf.TensorSpec([None, None])])
    for shape in ([0, 4], [3, 5], [127, 129], [128, 128]):
        np.testing.assert_array_equal(traced(tf.zeros(shape)), factors(tf.zeros(shape)))


def test_a_tpu_draws_from_its_own_generator(monkeypatch):
    strategy = tpu.stand_in()
    monkeypatch.setattr(tf.distribute, "get_strategy", lambda: strategy)
    with mock.patch.object(
        tf.random, "stateless_uniform", return_value=tf.constant([0.05, 0.5])
    ) as draw:
        factors = native.dropout_factors(tf.zeros([2]), 0.2, tf.constant([1, 2]))
    assert factors.numpy().tolist() == [0, 1.25]
    assert draw.call_args.kwargs == {"alg": "auto_select"}


def test_the_lean_cross_entropy_has_the_true_gradient_even_of_a_hopeless_label():
    logits, labels = tf.constant([[0.5, -1, 2], [200, 0, 0]]), tf.constant([1, 2])
    found = []
    for function in (native.cross_entropy, native.lean.cross_entropy):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            losses = function(labels, logits) * [2, 3]
        found.append([losses[0], *tape.gradient(losses, logits).numpy().flat])
    np.testing.assert_allclose(*found, atol=1e-6)
