import numpy as np
import pytest

from bert_tf.outputs import Folder
from bert_tf.readers.example import Example
from bert_tf.reports import baselines, noise, page
from bert_tf.reports.facts import Facts
from bert_tf.tasks import baseline
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.review import RowScores
from bert_tf.tasks.table import scoring_of
from bert_tf.training.command_line import CommandLine
from bert_tf.training.history import History


def labelled(rows):
    return [Example(text, label=label) for text, label in rows.items()]


REVIEWS = labelled(
    {"房间很干净": "好", "早餐也很好": "好", "服务真不错": "好", "等了一个小时": "差"}
)


def test_chinese_is_read_by_characters_and_a_class_may_be_missing():
    found = scoring_of(Classification(["中", "好", "差"])).baselines(
        REVIEWS, labelled({"干净": "好", "两个小时": "差"})
    )
    assert list(found["TF-IDF"]["label"]) == ["好", "差"]
    assert list(found["The majority class"]["label"]) == ["好", "好"]


@pytest.mark.parametrize("unused", [0, 200])
@pytest.mark.parametrize("label_type", ["single", "multi"])
def test_few_labels_and_many(label_type, unused):
    task = Classification(["a", "b", *map("c{}".format, range(unused))], label_type)
    train = labelled({"red kettle": "a", "red ladder": "a", "old violin": "b"})
    found = scoring_of(task).baselines(train, train[::-2])
    assert list(found["TF-IDF"]["label"]) == ["b", "a"]
    assert list(found["The majority class"]["label"]) == ["a", "a"]


def test_a_pair_is_judged_by_what_its_texts_share():
    words = [f"w{n}" for n in range(12)]
    rows = [Example(a, b, str(a == b)) for n, a in enumerate(words) for b in (a, words[n - 1])]
    task, new = Classification(["False", "True"]), [Example("w3", "w3"), Example("w3", "w7")]
    assert list(scoring_of(task).baselines(rows, new)["TF-IDF"]["label"]) == ["True", "False"]


def test_numbers_and_texts_with_no_words():
    task, rows = Classification((), "regression"), labelled({"": "1", " ": "2", "😀": "9"})
    found = scoring_of(task).baselines(rows, rows)
    assert list(found["The median"]["score"]) == [2, 2, 2]
    assert found["TF-IDF"]["score"].argmax() == 2
    assert scoring_of(task).row_scores(rows, found["The median"]).values.tolist() == [1, 0, 7]


def test_a_sample_spans_a_sorted_file():
    rows = baseline.sample([Example("", label="ab"[n // 500]) for n in range(1000)], 100)
    assert len(rows) == 100
    assert 35 < sum(row.label == "a" for row in rows) < 65


def right(*counts):
    """So many rows right, then wrong, then right."""
    return RowScores("accuracy", np.repeat([1.0, 0.0, 1.0][: len(counts)], counts))


def test_intervals_and_tests_have_their_textbook_values():
    assert noise.estimate(right(8, 2)) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert noise.difference(right(9, 1), right(0, 9, 1)) == pytest.approx((0.8, 22 / 1024))
    assert noise.difference(right(5), right(0, 5)).verdict == "within noise"
    assert noise.difference(right(5), right(5)).verdict == "within noise"
    small, large = (RowScores("", np.array(v), True) for v in ([1, 2, 3.0], [4, 5.1, 6.2]))
    assert noise.estimate(large) == pytest.approx((5.1, 2.3674, 7.8326), abs=1e-4)
    assert noise.difference(small, large).verdict == "better"
    assert noise.difference(large, small).verdict == "worse"


@pytest.mark.parametrize(
    ("wins", "verdict"),
    [
        (-8, "worse than the best simple method, TF-IDF: accuracy 0.100 against 0.500."),
        (2, "level with the best simple method, TF-IDF: accuracy 0.600 against 0.500, which on 20"),
        (9, "better than the best simple method, TF-IDF: accuracy 0.950 against 0.500."),
    ],
)
def test_the_report_says_whether_bert_helped(wins, verdict, tmp_path):
    task, rows = Classification("ab"), [Example("", label="a")] * 20

    def answers(right):
        return {"label": np.array(["a"] * right + ["b"] * (20 - right))}

    rivals = {"TF-IDF": answers(10), "The majority class": answers(3)}
    standings = baselines.rank(task, rows, answers(10 + wins), rivals)
    facts = Facts(CommandLine(), History(), 0, counts={"train": 9}, standings=standings)
    page.write(Folder(str(tmp_path)), facts)
    assert verdict in (text := (tmp_path / "report.html").read_text())
    assert "<th>TF-IDF</th><td>0.500 (0.299 to 0.701)" in text
