"""`make_garden_models.py FOLDER` has tf-models-official save micro models, each with its outputs.

It runs in a process of its own, since that library switches `tf.keras` to Keras 2.
"""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras
from official.modeling import hyperparams, tf_utils
from official.nlp.configs import encoders
from official.nlp.modeling import layers, models
from official.nlp.tools import export_tfhub_lib
from probe import IDS, MASK, SEGMENTS, VOCABULARY, write_vocabulary

SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 8, "num_layers": 2}
SIZES |= {"num_attention_heads": 2, "intermediate_size": 12, "max_position_embeddings": 16}
INPUTS = {"input_word_ids": IDS, "input_mask": MASK, "input_type_ids": SEGMENTS}
INPUTS = {name: tf.constant(value) for name, value in INPUTS.items()}
RANDOM = np.random.default_rng(0)
ROOT = Path(sys.argv[1])


def config_of(kind="bert", **changes):
    return encoders.EncoderConfig({"type": kind, kind: SIZES | changes})


def encoder(kind="bert", **changes):
    return encoders.build_encoder(config_of(kind, **changes))


def randomised(model):
    for weight in model.weights:
        weight.assign(RANDOM.normal("gamma" in weight.name, 0.3, weight.shape))
    return model


def save_outputs(name, **outputs):
    np.savez(ROOT / f"{name}.npz", **outputs)


def save_checkpoint(name, model, task=None, **objects):
    """As the Garden's trainer does."""
    items = getattr(model, "checkpoint_items", {})
    tf.train.Checkpoint(model=model, **items, **objects).save(str(ROOT / name / "ckpt"))
    write_vocabulary(ROOT / name)
    if task:
        params = hyperparams.ParamsDict({"task": task, "trainer": {"a_tuple": (1, 2)}})
        hyperparams.save_params_dict_to_yaml(params, str(ROOT / name / "params.yaml"))


def write_checkpoints():
    model = encoder("bert_v2", embedding_size=4)
    model(INPUTS)
    randomised(model)
    save_checkpoint("encoder", model)
    outputs = model(INPUTS)
    save_outputs("encoder", **{n: outputs[n] for n in ("sequence_output", "pooled_output")})

    for name, kind, uses_pooler in (("classifier", "bert", True), ("own_pooler", "bert_v2", False)):
        config = config_of(kind, hidden_activation="relu")
        model = models.BertClassifier(
            encoders.build_encoder(config), 3, use_encoder_pooler=uses_pooler
        )
        optimizer = tf_keras.optimizers.Adam()
        optimizer.build(randomised(model).trainable_variables)
        task = {"model": {"encoder": config.as_dict()}, "train_data": {"seq_length": 12}}
        save_checkpoint(name, model, task, optimizer=optimizer)
        save_outputs(name, logits=model(INPUTS))

    model = randomised(models.BertTokenClassifier(encoder(), 2))
    task = {"model": {"encoder": config_of().as_dict()}, "class_names": ["O", "I-PER"]}
    save_checkpoint("tagger", model, task)
    save_outputs("tagger", logits=model(INPUTS)["logits"])

    model = randomised(models.BertSpanLabeler(encoder()))
    save_checkpoint("spans", model)
    save_outputs("spans", logits=np.stack(model(INPUTS), axis=2))

    heads = [layers.ClassificationHead(8, 2, name="next_sentence")]
    model = models.BertPretrainerV2(
        encoder(), tf_utils.get_activation("gelu"), classification_heads=heads
    )
    inputs = INPUTS | {"masked_lm_positions": tf.tile(tf.range(8)[None], [2, 1])}
    model(inputs)
    outputs = randomised(model)(inputs)
    save_checkpoint("pretrainer", model)
    save_outputs(
        "pretrainer", masked_lm=outputs["mlm_logits"], next_sentence=outputs["next_sentence"]
    )


def write_saved_models():
    vocabulary = ROOT / "words.txt"
    vocabulary.write_text((ROOT / "encoder/vocab.txt").read_text())
    export_tfhub_lib.export_model(
        str(ROOT / "hub"),
        encoder_config=config_of(),
        model_checkpoint_path=str(ROOT / "pretrainer/ckpt-1"),
        with_mlm=True,
        vocab_file=str(vocabulary),
        do_lower_case=False,
    )
    loaded = tf.saved_model.load(str(ROOT / "hub"))
    outputs = loaded(INPUTS)
    save_outputs("hub", **{n: outputs[n] for n in ("sequence_output", "pooled_output")})

    # A user's own layer on that model, as in TF Hub's tutorial.
    kernel = tf.Variable(RANDOM.normal(size=(8, 3)), dtype=tf.float32, name="mine/kernel")
    bias = tf.Variable(RANDOM.normal(size=3), dtype=tf.float32, name="mine/bias")

    def own_head(inputs):
        return tf.nn.bias_add(loaded(inputs)["pooled_output"] @ kernel, bias)

    serve("on_hub", [loaded, kernel, bias], lambda inputs: tf.sigmoid(own_head(inputs)))
    save_outputs("on_hub", logits=own_head(INPUTS))

    model = models.BertClassifier(encoder(hidden_activation="relu"), 3, use_encoder_pooler=False)
    serve("served", randomised(model).weights, lambda inputs: tf.nn.softmax(model(inputs)))

    def from_ids(inputs):  # As the Garden's serving modules do.
        ids = inputs["input_word_ids"]
        made = {"input_mask": tf.where(ids == 0, 0, 1), "input_type_ids": tf.zeros_like(ids)}
        return model(inputs | made)

    serve("from_ids", model.weights, from_ids, ["input_word_ids"])
    save_outputs("served", logits=model(INPUTS))
    model = models.BertClassifier(encoder(norm_first=True, num_layers=1), 3)
    serve("norm_first", model.weights, model)


def serve(name, kept, answer, inputs=INPUTS):
    module = tf.Module()
    module.kept = kept
    specs = {name: tf.TensorSpec([None, None], tf.int32, name) for name in inputs}
    function = tf.function(lambda **inputs: {"outputs": answer(inputs)}, autograph=False)
    tf.saved_model.save(module, str(ROOT / name / "1"), function.get_concrete_function(**specs))
    write_vocabulary(ROOT / name / "1")


if __name__ == "__main__":
    write_checkpoints()
    write_saved_models()
