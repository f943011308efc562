"""Heads that are fitted to vectors, and the rows that are most worth labelling."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

from bert_tf.readers.labels import as_words
from bert_tf.tasks.classification import linear
from bert_tf.tasks.classification.fitting import Fitting
from bert_tf.tasks.classification.task import Classification

ABC = Classification(("a", "b", "c"))


def clouds(labels, seed=0, noise=0.3, size=16):
    """A vector for each label, around a point of its own."""
    random = np.random.default_rng(seed)
    return (np.eye(size)[labels] + random.normal(0, noise, (len(labels), size))).astype("f")


def targets(labels):
    labels = np.asarray(labels)
    return {"label_ids": labels, "label_weights": np.ones(labels.shape, "f")}


def test_a_head_for_numbers_is_ridge_regression():
    vectors, numbers = clouds(np.arange(60) % 3), np.random.default_rng(1).normal(3, 1, 60)
    head = Fitting(Classification((), "regression")).head(vectors, targets(numbers), 0.5)
    spread = np.square(vectors - vectors.mean(axis=0)).sum(axis=1).mean()
    expected = Ridge(alpha=0.5 * spread).fit(vectors, numbers).predict(vectors)
    np.testing.assert_allclose(head(vectors)[:, 0], expected, atol=1e-3)


@settings(max_examples=15)
@given(scale=st.floats(0.01, 100), shift=st.floats(-20, 20), seed=st.integers(0, 99))
def test_the_scale_and_the_middle_of_an_encoders_vectors_change_nothing(scale, shift, seed):
    labels = np.arange(30) % 3
    vectors = clouds(labels, seed)
    moved = (scale * (vectors + shift)).astype("f")
    first, second = (Fitting(ABC).head(v, targets(labels), 0.1)(v) for v in (vectors, moved))
    np.testing.assert_allclose(first, second, atol=0.02)


@pytest.mark.parametrize(
    ("counts", "is_even"), [([10, 6], True), ([4, 0, 3], True), ([35, 15], False), ([90, 2], False)]
)
def test_classes_count_as_equal_as_far_as_chance_explains(counts, is_even):
    shares = linear.class_shares(np.array(counts))
    assert shares.sum() == pytest.approx(1)
    assert (np.ptp(shares) == 0) == is_even


def test_a_rare_class_keeps_its_texts_unless_the_vectors_tell_nothing():
    random = np.random.default_rng(0)
    marks = np.eye(2, dtype="f")[np.repeat([0, 1], [45, 5])]
    centres = random.normal(size=(2, 100)).astype("f") / 4

    def rare_share(signal, penalty):
        noise = random.normal(size=(250, 100)).astype("f")
        rows = linear.Rows(signal * marks @ centres + noise[:50], marks, np.ones((50, 1), "f"))
        head = linear.for_classes(rows, penalty, None)
        return head(signal * centres[1] + noise[50:]).argmax(axis=1).mean()

    assert rare_share(1.5, 0.1) > 0.6
    assert rare_share(0, 10) == 0


def test_a_hierarchy_gets_a_head_for_each_level_and_several_labels_a_sigmoid_each():
    task = Classification(("x/a", "x/b", "y/c"), "hierarchical", label_separator="/")
    labels = np.arange(30) % 3
    vectors = clouds(labels, noise=0.1)
    logits = Fitting(task).head(vectors, targets(labels), 0.1)(vectors)
    assert logits.shape == (30, 2 + 3)
    np.testing.assert_array_equal(task.head_labelling.evidence(logits).argmax(axis=1), labels)

    marks = np.stack([labels == 0, labels < 2, labels > 5], axis=1).astype(int)
    head = Fitting(Classification("abc", "multi")).head(vectors, targets(marks), 0.1)
    np.testing.assert_array_equal(head(vectors) > 0, marks)


def test_an_earlier_head_keeps_a_class_that_the_new_rows_lack():
    old, new = np.arange(40) % 2, 1 + np.arange(10) % 2
    first = Fitting(ABC).head(clouds(old, noise=0.1), targets(old), 0.1)
    asked = clouds(np.arange(30) % 3, seed=2, noise=0.1)
    rows = clouds(new, seed=1, noise=0.1), targets(new)
    np.testing.assert_array_equal(
        Fitting(ABC).head(*rows, 0.1, start=first)(asked).argmax(axis=1), np.arange(30) % 3
    )
    assert 0 not in Fitting(ABC).head(*rows, 0.1)(asked).argmax(axis=1)


def test_self_training_gains_from_unlabelled_vectors():
    def accuracy(seed, unlabelled):
        labels, asked = np.arange(6) % 3, np.arange(600) % 3
        vectors = clouds(labels, seed, 0.35)
        head = Fitting(ABC).head(vectors, targets(labels), 0.1, unlabelled=unlabelled)
        return np.mean(head(clouds(asked, 98, 0.35)).argmax(axis=1) == asked)

    more = clouds(np.arange(300) % 3, 99, 0.35)
    assert np.mean([accuracy(seed, more) - accuracy(seed, None) for seed in range(5)]) > 0.05


def test_the_rows_to_label_are_doubtful_varied_and_in_scope():
    groups = np.repeat(np.arange(5), [4, 1, 1, 20, 20])  # The last are sure, or out of scope.
    best = np.select([groups == 0, groups < 3, groups == 3], [0.4, 0.5, 0.99], 0.34)
    rest = (1 - best) / 2
    answers = {"probabilities": np.stack([best, rest, rest], axis=1), "in_scope": groups < 4}
    chosen = Fitting(ABC).most_worth_labelling(answers, clouds(groups, noise=0.01), 4)
    assert sorted(groups[chosen]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("label", "words"),
    [
        *[("lost_card", "lost card"), ("LostCard", "lost card"), ("cards > lost", "cards lost")],
        *[("__label__spam", "spam"), ("好", "好"), ("class", ""), ("LABEL_3", ""), ("-1", "")],
        *[("A", ""), ("c12", ""), ("4.5", "")],
    ],
)
def test_a_label_as_words(label, words):
    assert as_words(label) == words
