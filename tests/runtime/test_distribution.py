"""However a batch is split up, the update is that of the whole batch."""

import functools

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.batching import batches
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.runtime.devices import connect
from bert_tf.runtime.options import DeviceOptions
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import learning_of
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.trainer import Trainer
from tests.support import PRETRAINING, assert_same_tensors, run, tensors_in


@pytest.mark.parametrize(
    "flags",
    [
        {"num_cpu_devices": 2, "gradient_accumulation_steps": 2, "xla": True},
        {"gradient_accumulation_steps": 4, "recompute_activations": True},
        pytest.param({"num_cpu_devices": 2}, marks=pytest.mark.slow),
        pytest.param({"num_cpu_devices": 8}, marks=pytest.mark.slow),
    ],
    ids="+".join,
)
def test_the_same_weights_with_unequal_numbers_of_masks(undropped, one_device, tmp_path, flags):
    run("run_pretraining", init_checkpoint=undropped, output_dir=tmp_path, **PRETRAINING, **flags)
    assert_same_tensors(tensors_in(tmp_path), tensors_in(one_device), 1e-5)


def test_the_reference_run_moves_its_weights_on_unequal_masks(undropped, one_device):
    name = "bert/encoder/layer_0/output/dense/kernel"
    assert np.abs(tensors_in(one_device)[name] - tensors_in(undropped)[name]).max() > 1e-3
    schema = {"masked_lm_weights": tf.io.FixedLenFeature([7], tf.float32)}
    records = next(iter(tf.data.TFRecordDataset(str(PRETRAINING["input_file"])).batch(999)))
    counts = tf.io.parse_example(records, schema)["masked_lm_weights"].numpy().sum(axis=1)
    assert np.mean(counts < counts.max()) > 0.1


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_each_row_is_answered_once_and_in_order_on_two_replicas(trained, xla):
    texts = [
        f"Ada lifted the {w} kettle." + " b" * n for n, w in enumerate(["red", "old", "shiny"] * 3)
    ]
    expected = [answer["probabilities"] for answer in bert_tf.load(trained).predict(texts)]
    predictor = bert_tf.load(trained, num_cpu_devices=2, xla=xla)
    for count in (1, 7, 9):
        found = [
            answer["probabilities"] for answer in predictor.predict(texts[:count], batch_size=8)
        ]
        np.testing.assert_allclose(found, expected[:count], atol=1e-5, rtol=0)


def test_each_replica_and_each_step_gets_its_own_dropout(pretrained, micro_tokenizer, monkeypatch):
    seeds, gradients = [], Trainer.gradients

    def spy(self, groups, totals, seed):
        tf.numpy_function(lambda value: seeds.append(tuple(value)), [seed], [])
        return gradients(self, groups, totals, seed)

    monkeypatch.setattr(Trainer, "gradients", spy)
    devices, task = connect(DeviceOptions(num_cpu_devices=2)), Classification(("a", "b"))
    source = open_weights(ModelOptions(init_checkpoint=str(pretrained)))
    model = build_model(source, learning_of(task), devices, fresh=["output_"])
    windows = encode_split(
        task, micro_tokenizer, [bert_tf.Example("red", label="a")], "train"
    ).windows
    feed = functools.partial(
        batches.planned_batches, windows, np.zeros((2, 2, 1, 1), np.int32), None
    )
    Trainer(model, learning_of(task), feed, Schedule(2, 0), TrainOptions(), devices).train(
        tf.constant(2)
    )
    assert len(set(seeds)) == 4


def test_float16_scales_its_loss_and_follows_float32(undropped, one_device, tmp_path):
    run(
        "run_pretraining",
        init_checkpoint=undropped,
        output_dir=tmp_path,
        precision="float16",
        **PRETRAINING,
    )
    found, name = tensors_in(tmp_path), "bert/encoder/layer_0/output/dense/kernel/adam_m"
    assert found["loss_scale/value"] > 1000
    assert found[name].dtype == np.float32
    assert 0.99 < np.corrcoef(found[name].ravel(), tensors_in(one_device)[name].ravel())[0, 1] < 1


def test_a_batch_that_cannot_be_shared_evenly_is_refused(colour_flags, tmp_path):
    with pytest.raises(UserError, match="Use a multiple of 6"):
        run(
            "run_classifier",
            output_dir=tmp_path,
            num_cpu_devices=2,
            gradient_accumulation_steps=3,
            **colour_flags,
        )
