import dataclasses
import math

import keras
import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.batching import packing
from bert_tf.model.config import BertConfig
from bert_tf.model.layers import ACTIVATIONS, dropout
from tests.support import GOLDEN, MICRO, TINY, needs_shared, release_folder

LENGTHS = np.array([12, 3, 7, 5, 4, 9])
MASK = (np.arange(12) < LENGTHS[:, None]).astype(np.int32)
INPUTS = {
    "input_ids": np.random.default_rng(0).integers(5, 99, MASK.shape, np.int32) * MASK,
    "input_mask": MASK,
    "segment_ids": (np.arange(12) > 2) * MASK,
}
MARKS = {TINY: [], "uncased_L-24_H-1024_A-16": pytest.mark.large}
RELEASES = [
    pytest.param(path.stem, marks=MARKS.get(path.stem, pytest.mark.slow))
    for path in sorted((GOLDEN / "activations").iterdir())
]


@needs_shared
@pytest.mark.parametrize("release", RELEASES)
def test_activations_equal_the_originals(release):
    golden = np.load(GOLDEN / f"activations/{release}.npz")
    encoder = bert_tf.load_encoder(release_folder(release), skip_padding=True)
    outputs = encoder({name: golden[name] for name in INPUTS})
    real = golden["input_mask"] > 0
    sequence = outputs["sequence_output"].numpy()[..., :32]
    np.testing.assert_allclose(sequence[real], golden["sequence_output"][real], atol=1e-4, rtol=0)
    np.testing.assert_allclose(outputs["pooled_output"], golden["pooled_output"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("shape", "layer"),
    [(None, {"skip_padding": True}), ((4, 12), {}), ((4, 12), {"recompute": True})],
)
def test_packed_and_padded_give_the_same_outputs_and_gradients(pretrained, shape, layer):
    def measure(encoder, inputs, **arguments):
        with tf.GradientTape() as tape:
            pooled = encoder(inputs, **arguments)["pooled_output"]
            loss = tf.reduce_mean(pooled * np.linspace(-1, 1, 192, dtype="f").reshape(6, 32))
        return [pooled, *map(tf.convert_to_tensor, tape.gradient(loss, encoder.trainable_weights))]

    packed = packing.pack_one({name: tf.constant(v) for name, v in INPUTS.items()}, shape)
    assert packed["input_ids"].shape == (4, 12)
    expected = measure(bert_tf.load_encoder(pretrained), INPUTS)
    found = measure(bert_tf.load_encoder(pretrained, **layer), packed, read=packed["places"][:, :1])
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5, rtol=0)
    assert min(np.abs(gradient).max() for gradient in expected[:4]) > 1e-4


def test_the_fused_path_of_wide_networks_changes_nothing():
    config = BertConfig(99, 8, 1, 2, 2048, "gelu", 0, 0, initializer_range=0.2)
    plain, fast = bert_tf.Encoder(config), bert_tf.Encoder(config, skip_padding=True)
    fast.set_weights(plain.get_weights())
    found = []
    for encoder in (plain, fast):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(encoder(INPUTS, training=True)["pooled_output"])
        found.append(tape.gradient(loss, encoder.trainable_weights))
    for expected, actual in zip(*found, strict=True):
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (actual, expected)), atol=1e-5)


@pytest.mark.parametrize("pre_layer_norm", [False, True])
@pytest.mark.parametrize("reads", [None, [0], [0, 2, 1, 0]])
def test_the_lean_ways_of_training_give_the_plain_gradients(reads, pre_layer_norm):
    config = BertConfig(99, 8, 2, 2, 16, "gelu", 0, 0, initializer_range=0.2)
    config = dataclasses.replace(config, pre_layer_norm=pre_layer_norm)
    plain, lean = bert_tf.Encoder(config), bert_tf.Encoder(config, skip_padding=True)
    lean.set_weights(plain.get_weights())
    packed = packing.pack_one(INPUTS)
    inputs = {name: packed[name] for name in (*INPUTS, "position_ids")}
    read = reads and tf.constant(packed["places"][:, reads])
    found = []
    for encoder in (plain, lean):
        with tf.GradientTape() as tape:
            outputs = encoder(inputs, training=True, read=read)
            tokens = outputs["sequence_output"]
            tokens = tokens if reads else tokens[packed["input_mask"] > 0]
            loss = tf.reduce_mean(tf.sin(3 * tokens)) + tf.reduce_mean(outputs["pooled_output"])
        found.append([tokens, *tape.gradient(loss, encoder.trainable_weights)])
    for expected, actual in zip(*found, strict=True):
        np.testing.assert_allclose(*map(tf.convert_to_tensor, (actual, expected)), atol=1e-5)


def test_every_layer_and_its_attention(pretrained):
    outputs = bert_tf.load_encoder(pretrained)(INPUTS, all_layers=True)
    assert len(outputs["layer_outputs"]) == len(outputs["attentions"]) == 2
    np.testing.assert_array_equal(outputs["layer_outputs"][-1], outputs["sequence_output"])
    on_real_tokens = outputs["attentions"][0][1, :, :3, :3]
    np.testing.assert_allclose(np.sum(on_real_tokens, axis=-1), np.ones((4, 3)), atol=1e-6)


@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_it_fits_and_saves_inside_a_users_model(pretrained, tmp_path, jit, request):
    keras.utils.set_random_seed(0)
    # tf.data mixes the global seed into its shuffles, so later runs would differ from a command's.
    request.addfinalizer(lambda: tf.random.set_seed(None))
    encoder = bert_tf.load_encoder(pretrained, skip_padding=not jit)
    before = encoder.embeddings.words.numpy()
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    model = keras.Model(inputs, keras.layers.Dense(1)(encoder(inputs)["pooled_output"]))
    model.compile(keras.optimizers.Adam(1e-3), "mse", jit_compile=jit)
    losses = model.fit(INPUTS, LENGTHS / 6, epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert np.abs(encoder.embeddings.words.numpy() - before).max() > 1e-3
    assert not np.allclose(model(INPUTS, training=True), model(INPUTS, training=True))

    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    np.testing.assert_array_equal(reloaded(INPUTS), model(INPUTS))


def test_keras_nlp_computes_the_same_and_gives_the_weights_back(pretrained):
    encoder = bert_tf.load_encoder(pretrained)
    backbone = bert_tf.to_keras_nlp(encoder)
    names = ("token_ids", "padding_mask", "segment_ids")
    theirs = backbone(dict(zip(names, INPUTS.values(), strict=True)))
    for outputs in (encoder(INPUTS), bert_tf.from_keras_nlp(backbone)(INPUTS)):
        np.testing.assert_allclose(outputs["pooled_output"], theirs["pooled_output"], atol=1e-5)
        difference = outputs["sequence_output"] - theirs["sequence_output"]
        assert np.abs(difference[MASK > 0]).max() < 1e-5


def test_activations():
    tanh_form = -0.5 * (1 + math.tanh(-math.sqrt(2 / math.pi) * 1.044715))
    erf_form = -0.5 * (1 + math.erf(-(0.5**0.5)))
    expected = {"gelu": tanh_form, "gelu_erf": erf_form, "relu": 0, "tanh": math.tanh(-1)}
    found = {name: float(function(tf.constant(-1.0))) for name, function in ACTIVATIONS.items()}
    assert found == pytest.approx(expected | {"linear": -1}, abs=1e-6)


def test_dropout_keeps_the_mean_and_follows_its_seed():
    first, again, other = (dropout(tf.ones(20_000), 0.1, [0, n]).numpy() for n in (1, 1, 2))
    assert np.mean(first == 0) == pytest.approx(0.1, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


def test_new_weights_are_a_truncated_normal_and_all_different():
    block = bert_tf.Encoder(BertConfig.read(str(MICRO / "bert_config.json"))).blocks[0]
    assert np.abs(block.intermediate.kernel.numpy()).max() <= 0.2
    assert block.intermediate.kernel.numpy().std() == pytest.approx(0.088, abs=0.006)
    assert not np.allclose(block.query.kernel.numpy(), block.key.kernel.numpy())


def test_what_the_original_cannot_compute_is_written_where_it_will_refuse():
    config = BertConfig.from_dict({"vocab_size": 9, "hidden_act": "GELU", "pooler_type": "any"})
    assert (config.hidden_act, config.type_vocab_size) == ("gelu", 16)
    changed = dataclasses.replace(config, pre_layer_norm=True)
    assert changed.to_dict()["hidden_act"] == "gelu+pre_layer_norm"
    assert BertConfig.from_dict(changed.to_dict()) == changed


@pytest.mark.parametrize(
    "values",
    [{"hidden_size": 100}, {"hidden_size": 12**9}, {"hidden_act": "x"}, {"vocab_size": "9"}],
)
def test_a_bad_config_is_refused(values):
    with pytest.raises(bert_tf.UserError, match=f"c.json: {next(iter(values))}"):
        BertConfig.from_dict({"vocab_size": 9, **values}, "c.json")
