import pytest

from bert_tf.errors import UserError
from bert_tf.readers.detect_task import label_flags
from bert_tf.readers.example import Example, LabelSet

MULTI, REGRESSION = {"label_type": "multi"}, {"label_type": "regression"}


def flags_for(cells, **given):
    return label_flags([Example("text", label=label) for label in cells], given)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["yes", "no"], {}),
        (["1", "2", "5.0"], {}),
        (["nan", "inf", "1e3"], {}),
        (["Arts, culture", "Food, drink", "Sport"], {}),
        (["Hotels, cheap", "Hotels, dear", "Food, cheap", "Food, dear"], {}),
        (["Food", "Food, drink"], {}),
        ([("a",), ("b",)], {}),
        ([("1", "0"), ("0", "1")], {}),
        (["0.5", "3", "-1.25"], REGRESSION),
        ([str(n * n) for n in range(30)], REGRESSION),
        (["a", "b", "a,b"], MULTI),
        (["a, b", "b, c", "c"], MULTI),
        (["1", "2", "1,2,3", "3"], MULTI),
        (["a", "b", "a|b"], MULTI | {"label_separator": "|"}),
        (["['a', 'b']", "['a']"], MULTI),
        ([("a", "b"), ()], MULTI),
        ([LabelSet("ab"), LabelSet("a")], MULTI),
    ],
)
def test_the_labels_show_their_type(labels, expected):
    assert flags_for(labels) == expected


def test_typed_flags_settle_the_type():
    assert flags_for([("a", "x"), ("b", "y")], label_column="top,sub") == {
        "label_type": "hierarchical"
    }
    assert flags_for(["0.5", "1", "1.5"], labels=["0.5", "1", "1.5"]) == {}
    assert flags_for(["a", "b", "a+b"], label_separator="+")["label_type"] == "multi"


@pytest.mark.parametrize("labels", [[str(n % 30) for n in range(90)], ["3,5", "3", "5"]])
def test_numbers_that_may_be_two_things_are_refused(labels):
    with pytest.raises(UserError, match="--label_type="):
        flags_for(labels)
    assert flags_for(labels, label_type="multi") in ({}, MULTI)
