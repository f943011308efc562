import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special

from bert_tf.readers.example import Example
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Answered


def overconfident(label_type, rows, seed=0):
    """Labels are drawn from known probabilities, and the logits are three times too large."""
    random = np.random.default_rng(seed)
    logits, names = random.normal(0, 2.5, (rows, 3)), np.array(list("abc"))
    if label_type == "multi":
        labels = [",".join(names[random.random(3) < p]) for p in special.expit(logits)]
    else:
        labels = [str(random.choice(names, p=p)) for p in special.softmax(logits, axis=1)]
    examples = [Example("", label=label) for label in labels]
    return Answered(examples, {}, {"logits": np.float32(3 * logits)}, {})


def answers_of(task, rows):
    return task.decode(rows.outputs, rows.windows, rows.examples)


@pytest.mark.parametrize("label_type", ["single", "multi"])
def test_tuning_holds_on_new_rows(label_type):
    raw, new = Classification("abc", label_type), overconfident(label_type, 3000, seed=1)
    task = scoring_of(raw).calibrated(
        [overconfident(label_type, 3000)], Calibration(True, False, 0.9)
    )
    assert task.temperature == pytest.approx(3, rel=0.1)
    answers = answers_of(task, new)
    assert list(answers["label"]) == list(answers_of(raw, new)["label"])
    scores, unscaled = (
        scoring_of(task).score(new.examples, answers),
        dataclasses.replace(raw, temperature=1.0),
    )
    assert scores["calibration_error"] < 0.03
    assert scoring_of(unscaled).score(new.examples, answers_of(raw, new))["calibration_error"] > 0.1
    assert scores["sure_precision"] == pytest.approx(0.9, abs=0.04)
    assert scores["sure_share"] > 0.01


def test_a_few_right_rows_do_not_make_it_certain():
    logits = np.float32([[2.0, 0.0]] * 5)
    rows = Answered([Example("", label="a")] * 5, {}, {"logits": logits}, {})
    assert (
        0.6 < scoring_of(Classification("ab")).calibrated([rows], Calibration(True)).temperature < 1
    )


def test_a_target_out_of_reach_is_said_and_nothing_is_sure():
    rows = overconfident("single", 30)
    task = scoring_of(Classification("abc")).calibrated([rows], Calibration(target_precision=0.99))
    assert "out of reach" in scoring_of(task).calibration_notes()[0]
    answers = answers_of(task, rows)
    assert {row[-1] for row in task.table(answers)[1]} == {"false"}
    scores = scoring_of(task).score(rows.examples, answers)
    assert (scores["sure_share"], "sure_precision" in scores) == (0, False)


def test_calibrating_later_fits_again_what_rests_on_the_probabilities():
    rows, raw = [overconfident("multi", 600)], Classification("abc", "multi")
    first = scoring_of(raw).calibrated(rows, Calibration(False, True, 0.7))
    later = scoring_of(first).calibrated(rows, Calibration(True))
    assert later == scoring_of(raw).calibrated(rows, Calibration(True, True, 0.7))


def test_only_a_tuned_model_needs_format_version_2():
    assert Classification("ab").record().format_version == 1
    assert Classification("ab", temperature=2.0).record().format_version == 2
    assert Classification("ab", target_precision=0.9).record().format_version == 2


def test_the_expected_error_of_two_bins():
    confidence, is_right = np.array([1, 0.9, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration.expected_error(confidence, is_right) == pytest.approx((0.9 + 0.9) / 4)


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans()), min_size=1), st.floats(0.05, 0.95))
def test_the_sure_rows_reach_the_target_even_with_ties(rows, target):
    levels, is_right = map(np.array, zip(*rows, strict=True))
    if (cut := calibration.lowest_sure(levels / 10, is_right, target)) is not None:
        assert is_right[levels / 10 >= cut].mean() >= target
