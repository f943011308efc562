"""The `.h5` files of transformers, bert4keras and keras-bert give those libraries' outputs."""

import shutil

import h5py
import numpy as np
import pytest
from scipy import special

import bert_tf
from bert_tf.errors import UserError
from tests.checkpoints.probing import assert_alike, logits_of, weights_of, words_of
from tests.support import GOLDEN

LABELS = {"labels": list("abc"), "max_seq_length": 8}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("keras_2")
    shutil.unpack_archive(GOLDEN / "transformers/keras_2.tar.xz", root)
    return root


@pytest.mark.parametrize(
    ("name", "flags"), [("classifier", LABELS), ("shards", {}), ("electra", {})]
)
def test_logits_of_transformers(models, name, flags):
    assert_alike(logits_of(models / name, **flags), np.load(models / name / "outputs.npy"))


@pytest.mark.parametrize("name", ["words", "albert", "bert4keras_words"])
def test_masked_words(models, name):
    assert_alike(words_of(models / name)["masked_lm"], np.load(models / name / "outputs.npy"))


@pytest.mark.parametrize(
    "name", ["bert4keras_pooled", "bert4keras_first", "bert4keras_tagger", "keras_bert"]
)
def test_one_dense_layer_on_top(models, name):
    probabilities = special.softmax(logits_of(models / name, **LABELS), axis=-1)
    assert_alike(probabilities, np.load(models / name / "outputs.npy"))


def test_a_whole_model_needs_no_config_and_shows_its_sigmoid(models):
    folder = models / "bert4keras_whole"
    assert weights_of(folder).metadata.task.settings == {"label_type": "multi"}
    assert_alike(special.expit(logits_of(folder, **LABELS)), np.load(folder / "outputs.npy"))


@pytest.mark.parametrize(
    ("name", "message"), [("unknown", "reads the layer lambda"), ("unilm", "UniLM-Mask")]
)
def test_what_the_file_does_not_show_is_not_guessed(models, name, message):
    with pytest.raises(UserError, match=message):
        bert_tf.load(models / f"bert4keras_{name}", **LABELS)


@pytest.mark.parametrize("kind", ["link", "external", "huge"])
def test_a_file_must_hold_its_own_numbers(models, kind, tmp_path):
    path = shutil.copy(models / "classifier/tf_model.h5", tmp_path)
    with h5py.File(path, "a") as file:
        if kind == "link":
            file["extra"] = h5py.ExternalLink(tmp_path / "other.h5", "/")
        elif kind == "external":
            file.create_dataset("extra", (4,), "f4", external=[(tmp_path / "other", 0, 16)])
        else:
            file.create_dataset("extra", (10**6, 10**6), "f4")
    with pytest.raises(UserError, match="does not itself hold extra"):
        weights_of(path)


def test_a_padding_id_on_which_transformers_classes_disagree_is_refused(models, tmp_path):
    config = shutil.copytree(models / "shards", tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace('"pad_token_id": 1', '"pad_token_id": 0'))
    with pytest.raises(UserError, match="as if pad_token_id were 1"):
        weights_of(config.parent)


def test_a_cut_file_is_explained(models, tmp_path):
    (tmp_path / "a.h5").write_bytes((models / "classifier/tf_model.h5").read_bytes()[:9000])
    with pytest.raises(UserError, match="truncated"):
        weights_of(tmp_path)
