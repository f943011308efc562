"""keras-nlp computes the same from what we write, and we from what it writes."""

import dataclasses

import keras_nlp
import numpy as np
import pytest
from keras_hub.src.utils import preset_utils

import bert_tf
from bert_tf.checkpoints.keras_nlp import backbone, writing
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.errors import UserError
from bert_tf.model.config import BertConfig
from tests.model.test_variants import INPUTS, MASK
from tests.support import run
from tests.text import hub_folders

pytestmark = pytest.mark.slow
TEXTS = ["Ada lifted the red kettle.", "Émile lifted the old ladder at the market."]
SIZES = {"num_layers": 2, "num_heads": 2, "hidden_dim": 16, "intermediate_dim": 24}
ARGUMENTS = {
    "Roberta": {"vocabulary_size": 99},
    "XLMRoberta": {"vocabulary_size": 99},
    "DistilBert": {"vocabulary_size": 99},
    "Albert": {"vocabulary_size": 99, "embedding_dim": 8},
    "Electra": {"vocab_size": 99, "embedding_dim": 8},
    "DebertaV3": {"vocabulary_size": 99, "bucket_size": 8, "max_sequence_length": 32},
}


def sequence_output(network):
    names = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}
    found = network({name: INPUTS[names[name]] for name in network.input})
    return np.array(found["sequence_output"] if isinstance(found, dict) else found)[MASK > 0]


@pytest.mark.parametrize("classes", ARGUMENTS)
def test_each_backbone_there_and_back(classes, tmp_path):
    theirs = getattr(keras_nlp.models, f"{classes}Backbone")(**SIZES, **ARGUMENTS[classes])
    random = np.random.default_rng(0)
    for weight in theirs.trainable_weights:
        weight.assign(random.normal(weight.name == "gamma", 0.3, weight.shape))
    theirs.save_to_preset(tmp_path)
    encoder, expected = bert_tf.load_encoder(tmp_path), sequence_output(theirs)
    ours = encoder(INPUTS)["sequence_output"].numpy()[MASK > 0]
    np.testing.assert_allclose(ours, expected, atol=1e-5, rtol=0)
    np.testing.assert_array_equal(sequence_output(bert_tf.to_keras_nlp(encoder)), expected)


def test_a_classifier_answers_the_same_there_and_back(trained, tmp_path, monkeypatch):
    run("export", model_dir=trained, export_dir=tmp_path / "preset", format="keras_nlp")
    expected = [row["probabilities"] for row in bert_tf.load(trained).predict(TEXTS)]
    theirs = keras_nlp.models.TextClassifier.from_preset(str(tmp_path / "preset"))
    logits = np.exp(theirs(theirs.preprocessor(TEXTS)))
    np.testing.assert_allclose(logits / logits.sum(1, keepdims=True), expected, atol=1e-5)

    back = bert_tf.load(tmp_path / "preset")
    assert back.task.labels == bert_tf.load(trained).task.labels
    (tmp_path / "preset/bert_tf.json").unlink()
    local = {"kaggle_handle": str(tmp_path / "preset")}  # In place of the download.
    monkeypatch.setitem(preset_utils.BUILTIN_PRESETS, "bert_tiny_en_uncased_sst2", local)
    for model in (back, bert_tf.load("bert_tiny_en_uncased_sst2", labels=["a", "b", "c"])):
        found = [row["probabilities"] for row in model.predict(TEXTS)]
        np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("classes", ["Roberta", "XLMRoberta", "Albert", "DebertaV3"])
def test_a_subword_tokenizer_gives_the_same_ids_there_and_back(classes, tmp_path):
    arguments = ARGUMENTS[classes] | {"vocabulary_size": 500}
    config, tensors = backbone.contents_of(
        getattr(keras_nlp.models, f"{classes}Backbone")(**SIZES, **arguments)
    )
    ours = hub_folders.read(hub_folders.make(tmp_path / "hub", config.family))
    writing.write(str(tmp_path / "preset"), config, tensors, ours, Metadata())
    in_ops = {"_allow_python_workflow": False} if classes == "Roberta" else {}
    theirs = keras_nlp.tokenizers.Tokenizer.from_preset(str(tmp_path / "preset"), **in_ops)
    text = "boris lifted the red kettle."
    assert list(theirs(text)) == ours.encode(text)
    (tmp_path / "preset/bert_tf.json").unlink()  # Now only keras-nlp's own files are read.
    assert bert_tf.load_tokenizer(tmp_path / "preset").encode(text) == ours.encode(text)


def test_what_keras_nlp_would_compute_otherwise_is_refused_by_name(tmp_path):
    config = BertConfig(9, 4, 1, 1, 4)
    for change, message in [
        ({"hidden_act": "gelu_erf"}, "hidden_act is gelu_erf"),
        ({"layer_norm_eps": 1e-5}, "layer_norm_eps is 1e-05"),
        ({"family": "ernie"}, "no ERNIE"),
    ]:
        with pytest.raises(UserError, match=message):
            backbone.backbone_of(dataclasses.replace(config, **change), {})
    keras_nlp.models.GPT2Backbone(9, **SIZES).save_to_preset(tmp_path)
    with pytest.raises(UserError, match=r"is a GPT2Backbone. Of keras-nlp's .* BERT, RoBERTa"):
        bert_tf.load_encoder(tmp_path)
