"""What each release stored opens whole. `pin_release.py` wrote these files."""

import json
import pickle
import shutil
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.backends import native
from bert_tf.commands import main
from bert_tf.model.block import Block
from tests import pin_release
from tests.pin_release import CLASSIFIERS, MARKED_TEXTS, TEXTS
from tests.support import (
    ROOT,
    as_released,
    assert_same_answers,
    assert_same_tensors,
    tensors_in,
    without_key_biases,
)

RELEASE_1 = ROOT / "tests/data/release_1"
ANSWERS_1 = json.loads((RELEASE_1 / "answers.json").read_text())
RELEASE_2 = ROOT / "tests/data/release_2"
ANSWERS_2 = json.loads((RELEASE_2 / "answers.json").read_text())


def answers_of(model, texts):
    return as_released(bert_tf.load(model).predict(texts))


@pytest.mark.parametrize("name", [*CLASSIFIERS, "tagger", "saved_model", "onnx", "release"])
def test_a_model_gives_its_answers(name):
    assert_same_answers(answers_of(RELEASE_1 / name, TEXTS), ANSWERS_1[name])


def test_an_int8_export_gives_its_answers():
    """Its activations are rounded to 8 bits, at edges that differ from one CPU to another."""
    assert_same_answers(bert_tf.load(RELEASE_1 / "int8").predict(TEXTS), ANSWERS_1["int8"], 2e-3)


def test_a_squad_model_gives_its_answers():
    """The last passage is empty, and its null odds of ten thousand have no five decimals."""
    *found, empty = bert_tf.load(RELEASE_1 / "squad").predict(["Who?"] * len(TEXTS), TEXTS)
    assert_same_answers(found, ANSWERS_1["squad"][:-1])
    odds = ANSWERS_1["squad"][-1]["null_odds"]
    assert empty == ANSWERS_1["squad"][-1] | {"null_odds": pytest.approx(odds, rel=1e-6)}


@pytest.mark.parametrize("name", ["pretrained", "pre_layer_norm"])
def test_a_pretrained_model_fills_masks(name):
    found = bert_tf.fill_mask(RELEASE_1 / name, "Ada lifted the [MASK].", "It was red.")
    assert_same_answers(found, ANSWERS_1[name])


def test_an_index_finds_its_rows():
    index = bert_tf.Index.open(RELEASE_1 / "index", str(RELEASE_1 / "pretrained"))
    assert_same_answers(index.search(["the red ladder"]), ANSWERS_1["index"])


@pytest.mark.parametrize("name", pin_release.MODELS_2)
def test_a_model_of_release_2_gives_its_answers(name):
    assert_same_answers(answers_of(RELEASE_2 / name, MARKED_TEXTS), ANSWERS_2[name])


@pytest.mark.parametrize("name", pin_release.ANSWERERS_2)
def test_an_exported_question_answerer_gives_its_answers(name):
    found = bert_tf.load(RELEASE_2 / name).predict(["Who?"] * 2, TEXTS[:2])
    assert_same_answers(found, ANSWERS_2[name])


def test_a_regression_on_scaled_labels_answers_in_their_unit():
    """The labels are years, of which float32 holds no five decimals."""
    found = bert_tf.load(RELEASE_2 / "scaled").predict(MARKED_TEXTS)
    assert found == [pytest.approx(answer, rel=1e-6) for answer in ANSWERS_2["scaled"]]


def test_a_static_int8_export_gives_its_answers():
    found = bert_tf.load(RELEASE_2 / "static_int8").predict(MARKED_TEXTS)
    assert_same_answers(found, ANSWERS_2["static_int8"], 2e-3)


def test_an_index_that_holds_its_model_finds_its_rows():
    index = bert_tf.Index.open(RELEASE_2 / "index")
    assert_same_answers(index.search(pin_release.QUERIES), ANSWERS_2["index"])


def test_pickled_estimators_give_their_answers():
    estimators = pickle.loads((RELEASE_2 / "estimators.pickle").read_bytes())
    assert_same_answers(pin_release.answers_of_estimators(*estimators), ANSWERS_2["estimators"])


@pytest.mark.parametrize(
    ("release", "answers"), [(RELEASE_1, ANSWERS_1), (RELEASE_2, ANSWERS_2)], ids=["1", "2"]
)
def test_a_keras_file_gives_its_vectors_also_when_saved_again(release, answers, tmp_path):
    path = release / "model.keras"
    for _ in range(2):
        model = keras.models.load_model(path, {"Encoder": bert_tf.Encoder})
        found = model(pin_release.TOKEN_IDS)["pooled_output"]
        assert_same_answers(found.numpy().tolist(), answers["keras"])
        path = tmp_path / "again.keras"
        model.save(path)


def test_a_keras_file_of_weights_alone_fills_a_new_model(tmp_path):
    with zipfile.ZipFile(RELEASE_1 / "model.keras") as archive:
        weights = archive.extract("model.weights.h5", tmp_path)
    encoder = bert_tf.Encoder(bert_tf.BertConfig.read(str(RELEASE_1 / "config.json")))
    ids = keras.Input((None,), dtype="int32")
    model = keras.Model(ids, encoder({"input_ids": ids}))
    model.load_weights(weights)
    found = model(pin_release.TOKEN_IDS)["pooled_output"]
    assert_same_answers(found.numpy().tolist(), ANSWERS_1["keras"])


@pytest.fixture
def released_dropout(monkeypatch):
    """Masks may change between releases. With the old ones, all else must give the old weights."""

    def factors(values, rate, seed):
        kept = tf.random.stateless_uniform(tf.shape(values), seed) >= rate
        return tf.cast(kept, values.dtype) / (1 - rate)

    def attend_from_all(block, read, tokens, layout, seed):
        context, attention = block._attend(tokens, layout, seed)
        return tf.gather(context, layout.rank(tf.reshape(read, [-1]))), attention

    monkeypatch.setattr(native, "dropout_factors", factors)
    monkeypatch.setattr(Block, "_attend_from", attend_from_all)


@pytest.mark.parametrize(
    ("release", "name", "line"),
    [
        pytest.param(release, name, line, id=f"{release.name}-{name}")
        for release, runs in [
            (RELEASE_1, pin_release.UNFINISHED_1),
            (RELEASE_2, pin_release.UNFINISHED_2),
        ]
        for name, line in runs.items()
    ],
)
def test_a_half_finished_run_reaches_the_weights_of_a_whole_one(
    release, name, line, tmp_path, monkeypatch, released_dropout
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(RELEASE_1 / "pretrained", "pretrained")
    shutil.copytree(release / name, name)
    shutil.copy(release / "single.tsv", tmp_path)
    expected = np.load(release / f"{name}.npz")
    assert 0 < tensors_in(name)["global_step"] < expected["global_step"]
    command, *flags = line
    main.execute(command, [*flags, "--init_checkpoint=pretrained", f"--output_dir={name}"])
    found = {n: value for n, value in tensors_in(name).items() if "/adam_" not in n}
    assert_same_tensors(without_key_biases(found), without_key_biases(expected), 1e-5)


def test_a_run_folder_of_format_version_1_gives_its_answer():
    (answer,) = bert_tf.load(ROOT / "tests/data/format_1").predict(["Ada lifted the RED kettle."])
    assert (answer["label"], answer["labels"]) == ("红", ["old", "shiny", "红"])
    np.testing.assert_allclose(answer["probabilities"], [0.001474, 0.000157, 0.998369], atol=1e-5)
