"""Texts that belong to no class."""

import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf import Example
from bert_tf.tasks.classification.fitting import Fitting
from bert_tf.tasks.classification.scope import Scope
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.table import rebuild, scoring_of
from bert_tf.tasks.task import Answered

TASK = Classification(("a", "b"), scope=Scope.around(np.eye(2)))
ALL = Calibration(calibrate=True, find_scope=True, target_precision=0.9)


def traffic(valid, none, seed, label="other"):
    """The rows of no class are as confident as the others, but further from the centres."""
    random = np.random.default_rng(seed)
    classes = random.integers(2, size=valid + none)
    names = ["ab"[number] for number in classes[:valid]] + [label] * none
    outputs = {
        "logits": 4 * np.eye(2)[classes] + random.normal(size=(valid + none, 2)),
        "nearness": np.append(random.normal(0.7, 0.1, valid), random.normal(0.3, 0.1, none)),
    }
    outputs = {name: values.astype("f") for name, values in outputs.items()}
    return Answered([Example("", label=name) for name in names], {}, outputs, {})


def answers_of(task, rows):
    return task.decode(rows.outputs, {}, rows.examples)


def test_without_examples_a_twentieth_of_valid_rows_is_rejected_and_none_of_those_is_sure():
    task = scoring_of(TASK).calibrated([traffic(2000, 0, 0)], ALL)
    answers = answers_of(task, traffic(4000, 1000, 1))
    assert 1 - answers["in_scope"][:4000].mean() == pytest.approx(0.05, abs=0.015)
    assert answers["in_scope"][4000:].mean() < 0.03
    assert answers["sure"].any()
    assert not (answers["sure"] & ~answers["in_scope"]).any()
    assert set(answers["label"]) == {"a", "b"}
    np.testing.assert_array_equal(answers["probability"], answers["probabilities"].max(axis=1))
    assert task.table(answers).columns == ["label", "probability", "sure", "in_scope"]


def test_a_few_rows_do_not_make_the_cut_strict():
    tasks = [scoring_of(TASK).calibrated([traffic(6, 0, seed)], ALL) for seed in range(100)]
    rejected = [1 - answers_of(task, traffic(200, 0, 0))["in_scope"].mean() for task in tasks]
    assert np.mean(rejected) < 0.08


def test_rows_of_no_class_place_the_cut_count_in_the_scores_and_may_be_sure():
    named = dataclasses.replace(TASK, none_label="other")
    usual, fitted = (scoring_of(named).calibrated([traffic(800, n, 0)], ALL) for n in (0, 200))
    rows = traffic(4000, 1000, 1)
    before, after = (
        scoring_of(t).score(rows.examples, answers_of(t, rows)) for t in (usual, fitted)
    )
    assert after["accuracy"] > before["accuracy"] + 0.01
    assert after["valid_rejected"] < 0.02 < before["valid_rejected"]
    assert after["none_rejected"] > 0.9
    assert after["calibration_error"] < 0.02
    assert after["sure_precision"] > 0.9
    answers = answers_of(fitted, rows)
    assert list(answers["labels"][0]) == ["a", "b", "other"]
    assert answers["sure"][answers["label"] == "other"].any()


@settings(max_examples=30)
@given(
    none_label=st.sampled_from([None, "b", "other"]), bias=st.floats(-9, 9), seed=st.integers(0, 99)
)
def test_the_label_for_none_changes_only_the_answers_out_of_scope(none_label, bias, seed):
    scope = dataclasses.replace(TASK.scope, weights=[5.0, 1.0], bias=bias)
    rows = traffic(20, 20, seed)
    task = dataclasses.replace(TASK, scope=scope, none_label=none_label)
    stored = rebuild(
        dataclasses.replace(task.record(), settings=json.loads(json.dumps(task.record().settings)))
    )
    answers = answers_of(stored, rows)
    np.testing.assert_allclose(answers["probabilities"].sum(axis=1), 1, rtol=1e-5)
    if none_label:
        np.testing.assert_array_equal(answers["label"] == none_label, ~answers["in_scope"])
    if none_label != "b":
        plain = answers_of(Classification(("a", "b")), rows)["label"]
        np.testing.assert_array_equal(*(v[answers["in_scope"]] for v in (answers["label"], plain)))


def test_the_centres_are_those_of_the_classes_alone_and_need_the_third_format():
    task = Classification(("a", "other", "b", "unseen"), none_label="other")
    vectors = np.float32([[2, 0, 0], [0, 9, 0], [0, 0, 1], [0, 1, 0]])
    found = Fitting(task).with_centres(vectors, {"label_ids": np.array([0, 0, 1, 2])})
    np.testing.assert_allclose(found.scope.vectors, [[0.707, 0.707, 0], [0, 1, 0]], atol=1e-3)
    assert found.record().format_version == 3
    assert Classification(("a", "b")).record().format_version == 1
