import gc
import itertools
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn import base, exceptions, model_selection, pipeline, preprocessing

import bert_tf

PEOPLE, THINGS = ("Ada", "Boris", "Chen"), ("lantern", "basket", "ladder", "kettle")
ROWS = list(itertools.product(PEOPLE, ("red", "old", "shiny"), THINGS))
TEXTS = [f"{person} lifted the {word} {thing}." for person, word, thing in ROWS]
# Sorted as numbers, they are in another order than as text.
CLASSES = np.array([{"red": 10, "old": 9, "shiny": -1}[word] for _, word, _ in ROWS])
QUICK = {"learning_rate": 3e-3, "num_train_epochs": 25, "dev_fraction": 0}


def test_a_classifier_keeps_its_classes_survives_pickle_and_leaves_no_files(
    pretrained, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = bert_tf.TextClassifier(pretrained, **QUICK).fit(pd.Series(TEXTS), CLASSES)
    probabilities = model.predict_proba(TEXTS)
    assert model.classes_.tolist() == [-1, 9, 10]
    np.testing.assert_array_equal(model.predict(TEXTS), CLASSES)
    np.testing.assert_array_equal(model.classes_[probabilities.argmax(axis=1)], CLASSES)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(TEXTS), probabilities
    )
    assert not any(tmp_path.glob("bert-tf-*"))

    model.save(tmp_path / "saved")
    answers = bert_tf.load(tmp_path / "saved").predict(TEXTS)
    assert [answer["label"] for answer in answers] == list(map(str, CLASSES))
    np.testing.assert_array_equal([answer["probabilities"] for answer in answers], probabilities)
    with pytest.raises(bert_tf.UserError, match="saved"):
        model.save(tmp_path / "saved")

    fresh = base.clone(model)
    assert fresh.get_params() == model.get_params()
    with pytest.raises(exceptions.NotFittedError):
        fresh.predict(TEXTS)


@pytest.mark.parametrize(
    ("X", "y", "parameters", "message"),
    [
        ("one text", [0, 1], {}, "Give a list of texts"),
        (["a", np.nan], [0, 1], {}, r"X\[1\] holds nan"),
        (["a", "b", "c"], [0, 1], {}, "inconsistent numbers"),
        (["a", "b"], [0.5, 1.5], {}, "Unknown label type"),
        (["a", "b"], [1, 1], {}, "only one class"),
        (["a", "b"], [0, 1], {"options": {"seed": 2}}, "sets seed itself"),
        (["a", "b"], [0, 1], {"options": {"rate": 2}}, "Unknown option rate"),
    ],
)
def test_bad_input_is_refused_before_training(pretrained, X, y, parameters, message):
    with pytest.raises(ValueError, match=message):
        bert_tf.TextClassifier(pretrained, **parameters).fit(X, y)


@pytest.mark.slow
def test_a_search_over_a_pipeline_finds_the_rate_that_learns_and_frees_its_models(pretrained):
    def alive():
        gc.collect()
        return sum(issubclass(type(o), tf.Variable | tf.Graph) for o in gc.get_objects())

    lower = preprocessing.FunctionTransformer(np.char.lower)
    steps = pipeline.Pipeline(
        [("lower", lower), ("bert", bert_tf.TextClassifier(pretrained, **QUICK))]
    )
    assert min(model_selection.cross_val_score(steps, TEXTS, CLASSES, cv=2)) > 0.8
    before = alive()
    grid = {"bert__learning_rate": np.array([1e-8, 3e-3]), "bert__train_batch_size": np.array([8])}
    search = model_selection.GridSearchCV(steps, grid, cv=2, scoring="neg_log_loss", refit=False)
    assert search.fit(TEXTS, CLASSES).best_params_["bert__learning_rate"] == 3e-3
    assert alive() <= before


@pytest.mark.slow
def test_a_regressor_learns_pairs_at_any_scale_and_forgets_when_fitted_again(pretrained):
    pairs, prices = pd.DataFrame({"a": "What?", "b": TEXTS}), 1e6 + 1e4 * CLASSES
    model = bert_tf.TextRegressor(pretrained, **QUICK)
    assert model.fit(pairs, prices).score(pairs, prices) > 0.9
    assert model.fit(pairs, -prices).score(pairs, -prices) > 0.9


def test_a_saved_regressor_answers_in_the_unit_of_its_numbers(pretrained, tmp_path):
    model = bert_tf.TextRegressor(pretrained, options={"method": "frozen"})
    model.fit(TEXTS, 1000 + 10.0 * CLASSES).save(tmp_path / "saved")
    found = [answer["score"] for answer in bert_tf.load(tmp_path / "saved").predict(TEXTS)]
    np.testing.assert_allclose(found, model.predict(TEXTS), rtol=1e-5)
    assert np.ptp(found) > 50


@pytest.mark.slow
def test_a_matrix_of_marks_is_several_labels(pretrained):
    marks = np.array([[word == "red", word != "old"] for _, word, _ in ROWS], int)
    model = bert_tf.TextClassifier(pretrained, **QUICK).fit(TEXTS, marks)
    np.testing.assert_array_equal(model.predict(TEXTS), marks)
