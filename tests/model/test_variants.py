"""Every kind of attention gives one answer, however the batch is laid out or compiled."""

import dataclasses

import keras
import numpy as np
import pytest
import tensorflow as tf

from bert_tf.batching import packing
from bert_tf.errors import UserError
from bert_tf.export import quantizing
from bert_tf.inference.engines import conversion, runtimes
from bert_tf.model.config import ATTENTIONS, BertConfig
from bert_tf.model.encoder import BLOCKS, Encoder
from bert_tf.model.heads import ClassifierHead, TaskModel
from bert_tf.model.layout import TokenLayout, unpacked
from bert_tf.model.names import encoder_weights

VARIANTS = {
    "full": {"embedding_size": 4, "num_hidden_groups": 1, "task_type_vocab_size": 3},
    "sinusoid": {"max_relative_position": 3},
    "distance_bias": {"position_buckets": 8, "max_relative_position": 8},
    "disentangled": {"max_relative_position": 5},
    "disentangled_v2": {"position_buckets": 4, "max_relative_position": 16, "conv_kernel_size": 3},
    "transformer_xl": {"type_vocab_size": 0},
    "window": {"attention_window": (4, 6), "sep_token_id": 2},
    "block_sparse": {"block_size": 2, "num_random_blocks": 1},
    "rotary": {"attention_window": 4, "global_attn_every_n_layers": 2, "pre_layer_norm": True}
    | {"global_rope_theta": 100, "local_rope_theta": 10},
}
MASK = (np.arange(19) < np.array([19, 3, 15, 5, 1, 9])[:, None]).astype(np.int32)
INPUTS = {
    "input_ids": tf.constant(np.random.default_rng(0).integers(5, 99, MASK.shape, np.int32) * MASK),
    "input_mask": tf.constant(MASK),
    "segment_ids": tf.constant((np.arange(19) > 2) * MASK),
}
each_variant = pytest.mark.parametrize("attention", VARIANTS)
# CI has time for the variant that has the most parts.
each_variant_slowly = pytest.mark.parametrize(
    "attention",
    [
        pytest.param(
            name, marks=pytest.mark.slow if name == "disentangled_v2" else pytest.mark.large
        )
        for name in VARIANTS
    ],
)


def config_of(attention):
    usual = BertConfig(99, 8, 2, 2, 12, initializer_range=0.5, family="roberta")
    return dataclasses.replace(usual, attention=attention, **VARIANTS[attention])


def model_of(attention, **layer):
    model = TaskModel(Encoder(config_of(attention), **layer), ClassifierHead(8, "cls", [3], 0.1))
    random = np.random.default_rng(0)
    for name, weight in model.named_weights().items():
        weight.assign(random.normal(name.endswith("gamma"), 0.4, weight.shape))
    return model


def logits_and_gradients(model, batch, seed=None):
    weights = [weight.value for weight in model.named_weights().values()]
    weights += [offset := tf.zeros([*batch["input_ids"].shape, model.encoder.config.word_size])]
    with tf.GradientTape() as tape:
        tape.watch(offset)
        logits = model(batch, seed, offset)["logits"]
        loss = tf.reduce_mean(logits * np.linspace(-1, 1, 18, dtype="f").reshape(6, 3))
    *gradients, of_offset = map(tf.convert_to_tensor, tape.gradient(loss, weights))
    return [logits, *gradients, tf.norm(of_offset)]


def assert_close(found, expected):
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5, rtol=0)


def test_the_tables_of_attentions_agree():
    assert ATTENTIONS.keys() == BLOCKS.keys() == VARIANTS.keys()


@each_variant
def test_packed_and_padded_give_the_same_logits_and_gradients(attention):
    expected = logits_and_gradients(model_of(attention), unpacked(INPUTS))
    packed = model_of(attention, skip_padding=True, recompute=True)
    assert_close(logits_and_gradients(packed, packing.pack_one(INPUTS)), expected)
    assert len(encoder_weights(packed.encoder)) == len(packed.encoder.trainable_weights)


@each_variant_slowly
def test_xla_compiles_it_with_fixed_shapes(attention):
    model, batch = model_of(attention), packing.pack_one(INPUTS, (4, 19))
    compiled = tf.function(lambda batch: logits_and_gradients(model, batch), jit_compile=True)
    assert_close(compiled(batch), logits_and_gradients(model, batch))


@each_variant_slowly
def test_it_trains_in_bfloat16_with_dropout(attention):
    batch, seed = packing.pack_one(INPUTS), tf.constant([1, 2])
    exact, rough = (
        logits_and_gradients(model_of(attention, skip_padding=True, dtype=policy), batch, seed)
        for policy in ("float32", "mixed_bfloat16")
    )
    np.testing.assert_allclose(rough[0], exact[0], atol=0.1)
    assert all(np.isfinite(gradient).all() for gradient in rough)
    assert np.abs(exact[0] - model_of(attention)(batch)["logits"]).max() > 0.01


@each_variant_slowly
def test_it_saves_inside_a_users_model(attention, tmp_path):
    classifier = model_of(attention)
    inputs = {name: keras.Input((None,), dtype="int32", name=name) for name in INPUTS}
    model = keras.Model(inputs, classifier.encoder(inputs)["pooled_output"])
    model.save(tmp_path / "model.keras")
    reloaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    pooled = reloaded.predict(INPUTS, verbose=0)
    assert_close([pooled], [model(INPUTS)])
    if attention != "window":  # There the classifier makes [CLS] global.
        expected = classifier(packing.pack_one(INPUTS))["logits"]
        assert_close([classifier.head.levels[0](pooled)], [expected])


def test_a_local_layer_of_modernbert_scores_three_chunks_of_keys_at_any_length():
    block = Encoder(config_of("rotary")).blocks[1]
    inputs = {"input_mask": tf.ones((1, 600), tf.int32), "position_ids": tf.range(600)[None]}
    _, attention = block(tf.ones((600, 8)), layout=TokenLayout(inputs, skip_padding=False))
    assert attention.shape == (1, 2, 300, 2, 6)


@pytest.mark.parametrize("attention", ["window", "block_sparse"])
def test_sparse_attention_makes_no_tensor_that_grows_with_the_square(attention):
    def largest(width):
        config = dataclasses.replace(config_of(attention), max_position_embeddings=width)
        model = TaskModel(Encoder(config), ClassifierHead(8, "cls", [3], 0.1))
        batch = unpacked(dict.fromkeys(INPUTS, tf.ones((1, width), tf.int32)))
        todo = [tf.function(lambda: model(batch)).get_concrete_function().outputs[0]]
        sizes = {}
        while todo:
            if (tensor := todo.pop()).name not in sizes:
                sizes[tensor.name] = tensor.shape.num_elements() or 0
                todo += tensor.op.inputs
        return max(sizes.values())

    assert largest(1024) == 2 * largest(512)


@each_variant
def test_its_config_reads_back_and_the_original_refuses_it(attention):
    values = config_of(attention).to_dict()
    marks = "+pre_layer_norm+format_version_2" if attention == "rotary" else "+format_version_2"
    assert values["hidden_act"] == f"gelu{marks}"
    assert BertConfig.from_dict(values) == config_of(attention)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"attention": "sinusoid"}, "needs max_relative_position"),
        ({"attention": "linear"}, "attention is 'linear'"),
        ({"attention_window": [4, 3]}, "attention_window"),
        ({"embedding_size": "8"}, "embedding_size"),
        ({"layer_norm_eps": None}, "layer_norm_eps"),
        ({"ln_type": "preln"}, 'ln_type is "preln"'),
        ({"is_decoder": True}, "is_decoder is true"),
    ],
)
def test_a_setting_that_we_cannot_compute_is_refused_by_name(values, message):
    with pytest.raises(UserError, match=message):
        BertConfig.from_dict({"vocab_size": 9, **values})


def test_only_unknown_keys_get_a_warning(caplog):
    googles = {"vocab_size": 9, "directionality": "bidi", "pooler_fc_size": 768}
    assert BertConfig.from_dict(googles | {"use_relative_position": False}) == BertConfig(9)
    assert not caplog.messages
    BertConfig.from_dict(googles | {"rotary": True}, "c.json")
    assert "c.json: ignoring the unknown settings rotary." in caplog.text


@each_variant_slowly
def test_onnx_in_float32_and_int8(attention):
    model = model_of(attention, skip_padding=True)
    float32 = conversion.to_onnx(model)
    for graph, tolerance in ((float32, 1e-5), (quantizing.to_dynamic_int8(float32), 0.15)):
        for width in (19, 2):
            inputs = {name: value[:, :width] for name, value in INPUTS.items()}
            arrays = {name: value.numpy() for name, value in inputs.items()}
            found = runtimes.load(graph, "onnxruntime")(arrays)["logits"]
            np.testing.assert_allclose(
                found, model(packing.pack_one(inputs))["logits"], atol=tolerance
            )
