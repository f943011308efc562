import json
import random

import numpy as np
import pytest

import bert_tf
from bert_tf.errors import UserError
from bert_tf.inference.explanation import explain
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.task import Classification
from tests.support import ROOT, run

RELEASED = ROOT / "tests/data/release_1"


class Counting:
    """Its first logit counts 好 twice, and bad against. Any other is 0."""

    def __init__(self, labels, label_type):
        self.task = Classification(tuple(labels), label_type)

    def answer(self, examples):
        logits = np.zeros((len(examples), len(self.task.labels) or 1), np.float32)
        texts = [f"{example.text} {example.pair}" for example in examples]
        logits[:, 0] = [2 * text.count("好") - text.count("bad") for text in texts]
        return self.task.decode({"logits": logits}, {}, examples)


def explained(model, *examples):
    return list(
        map(json.loads, explain(model.task, model.answer, examples, model.answer(examples)))
    )


@pytest.mark.parametrize(
    ("labels", "kind"), [("ab", "single"), ("ab", "multi"), ("", "regression")]
)
def test_weights_and_offsets(labels, kind):
    found = explained(Counting(labels, kind), Example(" 😀 not bad, 很好吃"), Example(""))
    good, bad = {"text": "好", "start": 13, "end": 14}, {"text": "bad", "start": 7, "end": 10}
    assert found == [[good | {"weight": 2}, bad | {"weight": -1}], []]


def test_a_pair_and_a_long_text():
    ((word,),) = explained(Counting("ab", "single"), Example("no", "so " * 600 + "好"))
    assert word == {"text": "好", "start": 1800, "end": 1801, "weight": 2, "in_pair": True}


def test_removing_the_top_word_matters_more_than_removing_a_random_one(tmp_path):
    output, table = tmp_path / "answers.jsonl", RELEASED / "single.tsv"
    run(
        "predict", model_dir=RELEASED / "single", input_file=table, output_file=output, explain=True
    )
    rows = list(map(json.loads, output.read_text().splitlines()))
    texts = [line.split("\t")[0] for line in table.read_text().splitlines()[1:]]
    model, choose = bert_tf.load(RELEASED / "single"), random.Random(0).choice

    def loss(words):
        rest = model.predict([text.replace(w, "") for text, w in zip(texts, words, strict=True)])
        after = [
            a["probabilities"][a["labels"].index(r["label"])]
            for a, r in zip(rest, rows, strict=True)
        ]
        return np.mean([max(row["probabilities"]) for row in rows]) - np.mean(after)

    top = [row["explanation"][0]["text"] for row in rows]
    assert loss(top) > 2 * loss([choose(text.split()) for text in texts])


def test_the_table_shows_them_and_a_tagger_is_refused(tmp_path):
    flags = {"text": "Ada lifted the red kettle.", "explain": True, "output_file": tmp_path / "out"}
    run("predict", model_dir=RELEASED / "single", **flags)
    header, row = (line.split("\t") for line in (tmp_path / "out").read_text().splitlines())
    assert header == ["label", "probability", "explanation", "text"]
    assert row[2].startswith("red [+")
    assert row[2].split(";")[0].endswith(" 15:18]")
    with pytest.raises(UserError, match="--explain is for classifiers"):
        run("predict", model_dir=RELEASED / "tagger", **flags)
