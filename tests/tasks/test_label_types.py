import numpy as np
import pytest
import tensorflow as tf

from bert_tf import Example, UserError
from bert_tf.model.heads import ClassifierHead
from bert_tf.model.pooling import Pooling
from bert_tf.readers.labels import find_labels, path_separator
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_examples
from bert_tf.tasks.classification import calibration
from bert_tf.tasks.classification.label_scores import HierarchicalScores, MultiScores
from bert_tf.tasks.classification.label_types import Hierarchical, Multi, Single
from bert_tf.tasks.classification.task import Classification
from bert_tf.text.windows import Window, stack


def answers_to(kind, logits):
    return kind.decode(kind.evidence(np.float32(logits)))


@pytest.mark.parametrize(
    ("name", "text", "column"),
    [
        ("joined.tsv", "text\tlabel\na\tfun, Sad\nb\t\nc\tsad\n", None),
        ("marks.csv", "id,text,fun,sad\n7,a,1,1\n8,b,0,0\n9,c,0,1\n", None),
        ("named.csv", "text;fun;sad;other\na;TRUE;x;1\nb;;;1\nc;no;1.0;0\n", "Fun, sad"),
        (
            "lists.jsonl",
            "".join(
                f'{{"text": "a", "labels": {v}}}\n' for v in ('["fun", "sad"]', "[]", '["sad"]')
            ),
            None,
        ),
    ],
)
def test_several_labels_in_any_layout(tmp_path, name, text, column):
    (tmp_path / name).write_text(text)
    examples = list(read_examples(str(tmp_path / name), TableOptions(label_column=column), True))
    assert Multi(["fun", "sad"]).targets(examples).tolist() == [[1, 1], [0, 0], [0, 1]]


def test_a_stray_value_among_the_marks_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("text,fun,sad\na,1,0\nb,0,0\nc,0,1\nd,N/A,1\n")
    with pytest.raises(UserError, match=r"a.csv:5: fun is 'N/A'. Write 1 or 0"):
        list(read_examples(str(tmp_path / "a.csv"), TableOptions(), True))


def test_several_labels_are_not_silently_one_class():
    with pytest.raises(UserError, match="--label_type=multi"):
        find_labels([Example("", label=label) for label in ("1", "2", "1,2")])
    with pytest.raises(UserError, match=r"has 2 labels. Give --label_type=multi"):
        find_labels([Example("", label=("a", "b"))])


def test_levels_come_from_a_found_separator_or_from_columns(tmp_path):
    assert path_separator([Example("", label="NUM:dist"), Example("", label="LOC:a.b")]) == ":"
    with pytest.raises(UserError, match="--label_separator"):
        path_separator([Example("", label="flat")])
    (tmp_path / "a.csv").write_text("text,top,low\na,B,z\nb,a ,\n")
    examples = list(
        read_examples(str(tmp_path / "a.csv"), TableOptions(label_column="top,low"), True)
    )
    assert Hierarchical(["A", "A>x", "B>z"], ">").targets(examples).tolist() == [2, 0]


def test_a_hierarchy_answers_a_valid_path_when_its_levels_disagree():
    kind = Hierarchical(["A:x", "A:y", "B:z"], ":")
    answers = answers_to(kind, [[5, 0, 1, 0, 2], [0, 1, 0, 0, 0]])  # The first prefers A, and z.
    assert answers["label"].tolist() == ["A:x", "B:z"]
    np.testing.assert_allclose(
        answers["probabilities"][1], np.array([0.5, 0.5, np.e]) / (1 + np.e), rtol=1e-6
    )
    scores = HierarchicalScores(kind).score(np.array([1, 2]), answers)
    assert [scores[n] for n in ("accuracy", "level_1_accuracy", "level_2_accuracy")] == [
        0.5,
        1,
        0.5,
    ]


def test_the_parents_prediction_feeds_the_childs_head():
    head = ClassifierHead(1, "cls", [2, 3], 0)
    head.levels[0].kernel.assign([[np.log(3)], [0]])  # The parents get 3/4 and 1/4.
    head.levels[1].kernel.assign([[1, 4, 0], [0, 0, 8], [2, -4, 4]])
    logits = head({"pooled_output": tf.ones((1, 1))}, {"is_real": tf.ones((1, 1))})["logits"]
    np.testing.assert_allclose(logits, [[np.log(3), 0, 4, 2, 0]], atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "expected"), [("mean", [2, 4]), ("max", [3, 6]), ("attention", [2.5, 5])]
)
def test_pooling_ignores_padding(kind, expected):
    pooling, tokens = Pooling(kind, 2), tf.constant([[[1.0, 2.0], [3.0, 6.0], [99.0, 99.0]]])
    if kind == "attention":
        pooling.query.assign([np.log(3) / 2, 0])
    found = pooling({"sequence_output": tokens}, tf.constant([[1, 1, 0]]))
    np.testing.assert_allclose(found, [expected], rtol=1e-6)


@pytest.mark.parametrize(("merge", "label"), [("mean", ""), ("max", "b")])
def test_windows_are_merged_by_mean_or_max(merge, label):
    task = Classification(("a", "b"), "multi", truncation="sliding", window_merge=merge)
    logits = np.float32([[-1.0, -3], [-1, 2], [-1, -3], [1, 1]])
    answers = task.decode({"logits": logits}, stack([[Window([], [])] * 3, [Window([], [])]]), ())
    assert answers["label"].tolist() == [label, "a,b"]


def test_thresholds_recover_a_label_that_is_never_likely():
    chances, true = np.array([0.05, 0.1, 0.3, 0.4]), np.array([0, 0, 1, 1])
    thresholds = calibration.thresholds(np.stack([true, true * 0], 1), np.stack([chances] * 2, 1))
    assert thresholds == pytest.approx([0.2, 0.5])
    probabilities = np.stack([1 - chances, chances], 1)
    tuned = Single(["a", "b"], thresholds=calibration.thresholds(true, probabilities))
    assert answers_to(tuned, np.log(probabilities))["label"].tolist() == ["a", "a", "b", "b"]


def test_a_mistake_among_several_labels_shows_the_models_own_probability():
    kind = Multi(["a", "b", "c"], thresholds=[0.5, 0.005, 0.5])
    chances = np.array([[0.018, 0.001, 0.1], [0.6, 0.01, 0.9]])
    answers = answers_to(kind, np.log(chances / (1 - chances)))
    examples = [Example("", label="a"), Example("", label="b,c")]
    review = MultiScores(kind).review(examples, answers)
    assert [(m.expected, m.found) for m in review.mistakes] == [
        ("a (0.018)", ""),
        ("b, c", "a (0.600), b, c"),
    ]
    # The second row's b is further from its label, but its threshold makes it right.
    assert [m.confidence for m in review.mistakes] == pytest.approx([0.982, 0.6])
    assert review.measure == "probability off by"
    suspects = MultiScores(kind).suspects(examples, answers, answers).mistakes
    assert [(m.expected, m.found) for m in suspects] == [("a", ""), ("b,c", "a,b,c")]
