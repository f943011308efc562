"""`make_keras_2_files.py FILE.tar.xz` has three libraries save micro models, with their outputs.

It needs TensorFlow and tf-keras, with transformers 4.57.1, bert4keras 0.11.5 and keras-bert 0.89.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from probe import IDS, MASK, SEGMENTS, VOCABULARY, write_vocabulary

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_KERAS": "1"}
SIZES = {"vocab_size": len(VOCABULARY), "hidden_size": 8, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "intermediate_size": 12, "max_position_embeddings": 16}
CONFIG = SIZES | {"hidden_act": "gelu", "type_vocab_size": 2, "hidden_dropout_prob": 0.1}
RANDOM = np.random.default_rng(0)


def randomise(model):
    for weight in model.weights:
        weight.assign(RANDOM.normal("gamma" in weight.name, 0.3, weight.shape))


def finish(folder, outputs):
    write_vocabulary(folder)
    np.save(folder / "outputs.npy", outputs)


def write_transformers(root):
    import transformers

    cases = {
        "classifier": ("bert", "SequenceClassification", {}),
        "shards": ("roberta", "TokenClassification", {"max_shard_size": "2KB"}),
        "words": ("bert", "MaskedLM", {}),
        "albert": ("albert", "MaskedLM", {}),
        "electra": ("electra", "QuestionAnswering", {}),
    }
    for name, (family, head, options) in cases.items():
        settings = SIZES | {"num_labels": 2 if name == "electra" else 3}
        config = transformers.AutoConfig.for_model(family, **settings)
        model = getattr(transformers, f"TFAutoModelFor{head}").from_config(config)
        model(IDS)
        randomise(model)
        model.save_pretrained(root / name, **options)
        found = model(IDS, attention_mask=MASK, token_type_ids=SEGMENTS)
        finish(root / name, found.logits if "logits" in found else np.stack(found[:2], axis=2))


def save(folder, model, whole=False):
    randomise(model)
    folder.mkdir()
    if whole:
        with mock.patch("tf_keras.src.utils.generic_utils.func_dump", return_value=""):
            model.save(folder / "model.h5")  # Without the bytecode of its Lambda layers.
    else:
        model.save_weights(folder / "best_model.weights", save_format="h5")
        (folder / "bert_config.json").write_text(json.dumps(CONFIG))
    finish(folder, model([IDS, SEGMENTS]))


def with_dense(keras, model, vectors, activation="softmax"):
    return keras.Model(model.inputs[:2], keras.layers.Dense(3, activation)(vectors))


def write_bert4keras(root):
    from bert4keras.backend import keras
    from bert4keras.models import build_transformer_model

    def bert(**options):
        return build_transformer_model(**CONFIG, **options)

    model = bert(with_pool=True)
    save(
        root / "bert4keras_pooled",
        with_dense(keras, model, keras.layers.Dropout(0.1)(model.output)),
    )
    model = bert(with_pool=True)
    save(root / "bert4keras_whole", with_dense(keras, model, model.output, "sigmoid"), whole=True)
    for name, layer in (("first", "CLS-token"), ("unknown", "lambda")):
        model = bert()
        first = keras.layers.Lambda(lambda tokens: tokens[:, 0], name=layer)(model.output)
        save(root / f"bert4keras_{name}", with_dense(keras, model, first))
    model = bert()
    save(root / "bert4keras_tagger", with_dense(keras, model, model.output))
    save(root / "bert4keras_words", bert(with_mlm="linear"))
    save(root / "bert4keras_unilm", bert(application="unilm"))


def write_keras_bert(root):
    import keras_bert
    import tf_keras as keras

    sizes = {"embed_dim": 8, "transformer_num": 2, "head_num": 2, "feed_forward_dim": 12}
    model = keras_bert.get_model(len(VOCABULARY), pos_num=8, seq_len=8, **sizes)
    save(root / "keras_bert", with_dense(keras, model, model.get_layer("NSP-Dense").output))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for write in (write_transformers, write_keras_bert, write_bert4keras):
            write(Path(scratch))
        shutil.make_archive(sys.argv[1].removesuffix(".tar.xz"), "xztar", scratch)
