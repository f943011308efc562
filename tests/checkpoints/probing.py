"""Asks our models what `probe.py` had other libraries' models answer."""

import numpy as np
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.layout import unpacked
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from tests.checkpoints.probe import IDS, MASK, SEGMENTS

INPUTS = {"input_ids": IDS, "input_mask": MASK, "segment_ids": SEGMENTS}


def weights_of(path, **options):
    return open_weights(ModelOptions(init_checkpoint=str(path), **options))


def batch(**more):
    return unpacked({name: tf.constant(value) for name, value in (INPUTS | more).items()})


def logits_of(path, **flags):
    return bert_tf.load(path, engine="tensorflow", **flags).model(batch())["logits"].numpy()


def words_of(path, objective="none"):
    """The outputs of pre-training's heads, with every position masked."""
    positions = np.tile(np.arange(8, dtype=np.int32), (2, 1))
    optional = ["cls/seq_"] if objective == "none" else []
    model = build_model(weights_of(path), Pretraining(objective), Devices(), optional)
    return model(batch(masked_lm_positions=positions, masked_lm_ids=positions))


def assert_alike(ours, theirs):
    """At the real tokens, for outputs by token."""
    ours = np.asarray(ours)
    if theirs.ndim == 3:
        ours, theirs = ours[:, :8][MASK > 0], theirs[MASK > 0]
    np.testing.assert_allclose(ours, theirs, atol=1e-5, rtol=0)
    assert theirs.std() > 0.01
