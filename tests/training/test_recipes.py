import functools

import numpy as np
import pytest
import tensorflow as tf

from bert_tf import Example, UserError
from bert_tf.batching import packing_ops
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.learning import divergence
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import learning_of
from bert_tf.text.windows import pad
from bert_tf.training.history import History
from bert_tf.training.recipes import adversarial, imbalance, rates
from bert_tf.training.recipes.options import RateOptions, StoppingOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.trainer import Gradients


def test_the_adversarys_change_has_the_stated_norm_in_each_window_and_raises_the_loss(
    trained, micro_tokenizer
):
    task = Classification(("old", "shiny", "红"))
    model = build_model(
        open_weights(ModelOptions(init_checkpoint=str(trained))), learning_of(task), Devices()
    )
    examples = [
        Example(text, label="old")
        for text in ("old", "old kettle", "Ada lifted the old kettle at the market.")
    ]
    padded = pad(encode_split(task, micro_tokenizer, examples, "train").windows)
    batch = packing_ops.pack_one({name: tf.constant(value) for name, value in padded.items()})
    assert len(batch["input_ids"]) < len(examples)  # Windows share a row.

    def at(seen, offset):
        with tf.GradientTape() as tape:
            tape.watch(offset)
            losses = learning_of(task).losses(model(batch, offset=offset), batch)["label"]
        seen.append((offset.numpy(), losses.numpy()))
        slope = tf.convert_to_tensor(tape.gradient(losses, offset))
        return Gradients(losses, {"w": len(seen)}, slope)

    fgm, pgd = [], []
    for seen, steps in ((fgm, 1), (pgd, 3)):
        found = adversarial.with_adversary(
            functools.partial(at, seen), batch, size=32, epsilon=0.1, steps=steps
        )
        assert (len(seen), found.weights) == (steps + 1, {"w": (steps + 2) / 2})
        norms = [np.linalg.norm(seen[-1][0][batch["input_mask"] == n]) for n in range(4)]
        assert norms == pytest.approx([0, 0.1, 0.1, 0.1], rel=1e-5)
        assert np.all(seen[-1][1] > seen[0][1])
    assert pgd[-1][1].sum() > fgm[-1][1].sum()


def test_rates_fall_and_layers_join_from_the_top():
    names = ["output_bias", "bert/encoder/layer_1/x", "bert/encoder/layer_0/x", "bert/embeddings/x"]

    def factors(step, **options):
        given = {"layers": 2, "steps": 60, "options": RateOptions(**options)}
        return [float(rates.rate_factor(name, tf.constant(step), **given)) for name in names]

    assert factors(0, layer_lr_decay=0.5) == [1, 0.5, 0.25, 0.125]
    assert [sum(factors(step, gradual_unfreezing=True)) for step in (0, 9, 10, 20, 30)] == [
        1,
        1,
        2,
        3,
        4,
    ]


def test_balanced_weights_resampling_and_focal_loss():
    windows = {"label_ids": np.array([0, 0, 0, 1])}
    np.testing.assert_allclose(imbalance.balanced(windows)["label_weights"], [2 / 3] * 3 + [2])
    assert imbalance.resampled(windows, "over", 0)["label_ids"].tolist() == [0] * 3 + [1] * 3
    assert imbalance.resampled(windows, "under", 0)["label_ids"].tolist() == [0, 1]
    marks = {"label_ids": np.array([[1, 0], [1, 0], [1, 1]])}
    np.testing.assert_allclose(imbalance.balanced(marks)["label_weights"][:, 1], [0.75, 0.75, 1.5])
    assert imbalance.resampled(marks, "over", 0)["label_ids"].sum(0).tolist() == [4, 2]
    focal = imbalance.focal(lambda *_: {"label": -tf.math.log([0.9, 0.5])}, 2)({}, {})["label"]
    np.testing.assert_allclose(focal, [-0.01 * np.log(0.9), -0.25 * np.log(0.5)], rtol=1e-5)


def test_the_teachers_loss_is_the_softened_divergence():
    found = divergence(tf.zeros((1, 2)), tf.math.log([[0.9, 0.1]]), 2.0)
    np.testing.assert_allclose(found, 4 * (0.75 * np.log(1.5) + 0.25 * np.log(0.5)), rtol=1e-5)


def test_patience_counts_evaluations_since_the_best():
    scores = {
        step: {"eval_f1": f1, "eval_loss": f1} for step, f1 in enumerate([0.1, 0.5, 0.5, 0.4], 1)
    }
    for patience, is_over in ((2, True), (3, False)):
        stopping = Stopping.of(StoppingOptions(early_stopping_patience=patience), ["f1"])
        assert (stopping.best(History({}, scores)), stopping.is_over(History({}, scores))) == (
            2,
            is_over,
        )
    assert (
        Stopping.of(StoppingOptions(best_metric="eval_loss"), ["f1"]).best(History({}, scores)) == 1
    )
    with pytest.raises(UserError, match="not one of f1, loss"):
        Stopping.of(StoppingOptions(best_metric="auc"), ["f1"])
