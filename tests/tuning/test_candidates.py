import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.tasks.review import RowScores
from bert_tf.tuning.candidates import Candidate, Lead


def scored(rows, wrong, usual=1.0, size=10, method="frozen"):
    values = (np.arange(rows) >= wrong).astype(float)
    flags = {"init_checkpoint": "a", "method": method}
    return Candidate(flags, usual, size, scores=RowScores("accuracy", values) if rows else None)


@pytest.mark.parametrize(
    ("rows", "small_wrong", "large_wrong", "large_wins"),
    [
        (0, 0, 0, True),
        (16, 5, 6, True),  # So few rows cannot outweigh what is usual.
        (16, 2, 8, False),
        (90, 0, 0, False),
        (2000, 200, 195, False),  # Within noise.
        (2000, 200, 160, True),
    ],
)
def test_a_larger_model_must_be_worth_it(rows, small_wrong, large_wrong, large_wins):
    large = scored(rows, large_wrong, usual=0.8, size=80)
    assert Lead.of(large, scored(rows, small_wrong)).wins == large_wins


def test_a_candidate_with_fewer_folds_is_judged_on_the_same_rows():
    frozen = scored(300, 30)  # All its mistakes are in the first fold.
    assert Lead.of(scored(60, 15, method="head_first"), frozen).wins
    assert not Lead.of(scored(60, 45, method="head_first"), frozen).may_win


def test_a_regression_is_judged_alike_in_any_unit():
    def lead(unit):
        errors = np.random.default_rng(0).random((2, 200)) * [[0.8 * unit], [unit]]
        pair = [scored(0, 0), scored(0, 0)]
        for candidate, values in zip(pair, errors, strict=True):
            candidate.scores = RowScores("error", values, is_error=True)
        return Lead.of(*pair)

    assert lead(1).wins
    assert lead(1e6) == pytest.approx(lead(1e-3))


@given(rows=st.integers(2, 500), data=st.data())
def test_one_more_right_row_never_lowers_a_lead_by_more_than_rounding(rows, data):
    other = scored(rows, data.draw(st.integers(0, rows)))
    wrong = data.draw(st.integers(1, rows))
    better, worse = (Lead.of(scored(rows, n), other) for n in (wrong - 1, wrong))
    assert better.wins or not worse.wins
