import dataclasses
import json
import signal

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score

import bert_tf
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import Interrupted, UserError
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.pairs import read_pairs
from bert_tf.tasks import retrieval
from bert_tf.tasks.embedding.learning import SCALE
from bert_tf.tasks.embedding.relations import Relations
from bert_tf.tasks.embedding.task import Ranking, Similarity
from bert_tf.tasks.table import learning_of, reading_of, scoring_of
from bert_tf.tasks.task import Answered
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.whole_batch import TwoPasses
from tests.support import (
    MICRO,
    ROOT,
    assert_same_tensors,
    run,
    scores_in,
    signal_at,
    tensors_in,
    without_key_biases,
)

OWNERS = {"Ada": "kettle", "Boris": "ladder", "Chen": "violin", "Dana": "basket", "Hana": "compass"}
COLOURS = ("red", "old", "shiny")


def read(tmp_path, name, text, **table):
    (path := tmp_path / name).write_text(text)
    rows = read_pairs("train", FileOptions(train_file=str(path)), TableOptions(**table))
    return [(e.text, e.pair, e.label, *e.negatives) for e in rows]


@pytest.mark.parametrize(
    ("name", "text", "row"),
    [
        ("a.csv", "id,Question,Answer,category\n1,a,b,7\n", ("a", "b", None)),
        ("a.tsv", "anchor\tpositive\tnegative\na\tb\tc\n", ("a", "b", None, "c")),
        ("a.csv", "query,passage,negative_1,negative_2\na,b,,d\n", ("a", "b", None, "d")),
        (
            "a.jsonl",
            '{"query": "a", "pos": "b", "neg": ["c, d", "e"]}',
            ("a", "b", None, "c, d", "e"),
        ),
        ("a.csv", "sentence1,sentence2,score\na,b,2.5\n", ("a", "b", "2.5")),
        ("a.csv", "query,passage,relevance\na,b,0\na,c,1\nd,e,0\n", ("a", "c", None, "b")),
        ("a.csv", "query,passage,label\na,b,No\na,c,Yes\n", ("a", "c", None, "b")),
        ("a.csv", "query,passage,relevance\na,b,2\n", ("a", "b", "2")),
        ("a.csv", "Asked,,Other\nquery,passage,note\na,b,c\n", ("a", "b", None)),
        ("a.csv", "question,label\na,billing\n", ("a", None, "billing")),
        ("a.csv", "text,label\na,3\n", ("a", None, "3")),
    ],
)
def test_the_columns_tell_the_kinds_apart(tmp_path, name, text, row):
    assert read(tmp_path, name, text) == [row]


def test_squads_questions_are_paired_with_their_passages():
    path = MICRO / "squad_dev.json"
    paragraphs = [p for part in json.loads(path.read_text())["data"] for p in part["paragraphs"]]
    rows = read_pairs("dev", FileOptions(dev_file=str(path)), TableOptions())
    expected = [(q["question"], p["context"]) for p in paragraphs for q in p["qas"] if q["answers"]]
    assert [(e.text, e.pair) for e in rows] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("premise,hypothesis,label\na,b,contradiction\n", r"a.csv:2: .*--label_column=none"),
        ("question,answer\na,b\nc, \n", "a.csv:3: a text is empty"),
        ("question,reply\na,b\n", "--pair_column"),
        ("premise,hypothesis,label\na,b,0\na,c,1\na,d,2\n", "--score_range=0,2 or .*=2,0"),
        ("premise,hypothesis,label\na,b,0\na,c,1\n", "may name classes"),
        ("text1,text2,label\na,b,1\na,c,2\n", "may name classes"),
        ("query,passage,ok\na,b,1\na,c,0\nd,c,1\n", "--label_column='ok'"),
        ("query,passage,relevance\na,b,0\n", "no row is judged to match"),
        ("text,label\na,x\nb,x\nc,unsup\n", "--skip_labels='unsup'"),
        ("text,label\na,x\nb,x\n", "all rows have one class"),
        ("text,label\na,x\nb,y\n", "no two rows have the same class"),
        ("text1,text2,score\na,b,1\nc,d,1\n", "all pairs have the score 1"),
    ],
)
def test_rows_that_would_teach_something_else_are_refused(pretrained, tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        run("run_embedder", init_checkpoint=pretrained, train_file=path, output_dir=tmp_path / "o")
    assert not (tmp_path / "o").exists()


def scored(*scores):
    return [Example(f"the red {n}", "kettle", str(score)) for n, score in enumerate(scores)]


def test_all_splits_have_the_scale_of_the_training_rows(pretrained):
    weights = open_weights(ModelOptions(init_checkpoint=str(pretrained)))
    task, dev = reading_of(Similarity).resolve(weights, {}, scored(0, 2.5, 5)), scored(4, 5)
    vectors = np.array([[0, 1], [1, 0], [1, 0]], np.float32)  # The cosines are 0 and 1.
    answered = Answered(dev, {}, {"pooled": vectors}, {"embedding": vectors})
    assert learning_of(task).mean_losses(answered, 8)["eval_loss"] == pytest.approx(0.8**2 / 2)

    stored = dataclasses.replace(weights, metadata=Metadata(task.record()))
    assert reading_of(Similarity).resolve(stored, {}, unseen=dev) == task
    assert reading_of(Similarity).resolve(stored, {}, scored(0.5, 1)).score_range == [0.5, 1]
    with pytest.raises(UserError, match=r"scores from 4 to 5. Widen --score_range"):
        reading_of(Similarity).resolve(weights, {"score_range": ["0", "4"]}, dev)


def test_a_range_that_falls_puts_entailments_closest(pretrained):
    files = FileOptions(train_file=str(ROOT / "tests/data/faults/nli_numbers.csv"))
    rows = read_pairs("train", files, TableOptions())[:3]
    weights = open_weights(ModelOptions(init_checkpoint=str(pretrained)))
    task = reading_of(Similarity).resolve(weights, {"score_range": ["2", "0"]}, rows)
    vectors = np.array([[1, 0], [1, 0], [0.5, 0.75**0.5], [0, 1]], np.float32)
    answered = Answered(rows, {}, {"pooled": vectors}, {"embedding": vectors})
    scores = Evaluator(task, None, 8).scores(answered)
    assert (scores["eval_spearman"], scores["eval_loss"]) == pytest.approx((1, 0), abs=1e-6)


_TEXT = st.sampled_from("abcdefg")
_ROWS = st.lists(
    st.builds(Example, _TEXT, _TEXT, negatives=st.lists(_TEXT, max_size=2).map(tuple)), min_size=1
) | st.lists(st.builds(Example, _TEXT, label=st.sampled_from("xyz")), min_size=1)


def related_to(example, examples):
    """The texts of the rows that share a text or a class with it."""
    return {
        text
        for other in examples
        if {example.text, example.pair or example.text} & {other.text, other.pair}
        or (example.label and example.label == other.label)
        for text in (other.text, other.pair)
    }


@settings(max_examples=40)
@given(_ROWS)
def test_the_loss_and_the_mining_take_no_related_text_for_a_negative(examples):
    relations, task = Relations(examples), learning_of(Ranking())
    texts = [e.text for e in relations.texts]
    vectors = retrieval.unit(np.random.default_rng(0).normal(size=(len(texts), 4)).astype("f"))
    rows = relations.with_partners(0)
    batch = {
        n: tf.constant(v) for n, v in task._labels_by_window(examples, relations, rows).items()
    }
    losses = task.losses({"pooled": tf.constant(vectors[rows.ravel()])}, batch)["label"]
    has_one_class_each = len({(e.text, e.label) for e in examples}) == len(
        {e.text for e in examples}
    )
    mined = relations.hard_negatives(vectors, 2)
    for example, row, loss, hard in zip(
        examples, rows, losses[:: rows.shape[1]], mined, strict=True
    ):
        related, logits = related_to(example, examples), SCALE * vectors @ vectors[row[0]]
        others = [n for n in rows[:, 1:].ravel() if texts[n] not in related]
        expected = np.logaddexp.reduce(logits[[row[1], *others]]) - logits[row[1]]
        assert float(loss) <= expected + 1e-4
        if has_one_class_each:  # Or else a partner's other class is spared too.
            assert float(loss) == pytest.approx(expected, abs=1e-4)
        offered = {texts.index(t) for e in examples for t in (e.pair or e.text, *e.negatives)}
        allowed = [n for n in offered if texts[n] not in (*related, *example.negatives)]
        assert list(hard) == [*sorted(allowed, key=lambda n: -logits[n]), row[0], row[0]][:2]


def test_the_scores_of_a_ranking():
    is_right = np.zeros((3, 12), bool)
    is_right[0, 0] = is_right[1, 3] = is_right[1, 11] = is_right[2, 10] = True
    ndcg = ndcg_score(is_right, np.tile(-np.arange(12), (3, 1)), k=10)
    found = retrieval.ranking_scores(is_right[:, :10], is_right.sum(axis=1))
    assert list(found.values()) == pytest.approx([1 / 3, 2 / 3, (1 + 1 / 4) / 3, ndcg])


def test_a_text_never_counts_as_its_own_neighbour():
    examples = [Example(text, label=label) for text, label in zip("abcd", "xxyz", strict=True)]
    vectors = np.array([[1, 0], [0, 1], [1, 0.1], [-0.1, -1]], "f")
    scores = scoring_of(Ranking()).score(examples, {"embedding": vectors})
    assert (scores["recall_at_1"], scores["mrr_at_10"]) == (0, 0.5)


@pytest.fixture(scope="module")
def flags(pretrained, tmp_path_factory):
    """Only training can show who owns what."""
    path = tmp_path_factory.mktemp("owners") / "pairs.csv"
    rows = (f"{who} said {c},the {thing}\n" for who, thing in OWNERS.items() for c in COLOURS)
    path.write_text("question,answer\n" + "".join(rows))
    rates = {"train_batch_size": 8, "learning_rate": 2e-3, "eval_steps": 999}
    return {"init_checkpoint": pretrained, "train_file": path, "dev_file": path} | rates


def test_it_learns_pairs_and_its_model_searches(flags, tmp_path):
    run("run_embedder", output_dir=tmp_path, num_train_epochs=30, **flags)
    scores = scores_in(tmp_path)
    assert scores["before_recall_at_1"] < 0.5 < 0.99 < scores["eval_recall_at_1"]
    assert json.loads((tmp_path / "bert_tf.json").read_text())["format_version"] == 1
    assert "bert-tf run_embedder " in (tmp_path / "report.html").read_text()
    index = bert_tf.build_index([f"the {thing}" for thing in OWNERS.values()], tmp_path)
    assert index.evaluate(flags["dev_file"]) == pytest.approx(
        {name: scores[f"eval_{name}"] for name in retrieval.METRICS}
    )


@pytest.mark.slow
def test_a_resumed_run_mines_the_same_negatives_and_exports(flags, tmp_path, monkeypatch):
    flags = flags | {"hard_negatives": 2, "num_train_epochs": 4}
    run("run_embedder", output_dir=tmp_path / "whole", **flags)
    with monkeypatch.context() as patch:
        signal_at(patch, {2: signal.SIGTERM})
        with pytest.raises(Interrupted):
            run("run_embedder", output_dir=tmp_path / "run", **flags)
    with pytest.raises(UserError, match="hard_negatives: 2, not 1"):
        run("run_embedder", output_dir=tmp_path / "run", **flags | {"hard_negatives": 1})
    run("run_embedder", output_dir=tmp_path / "run", export_dir=tmp_path / "served", **flags)
    assert_same_tensors(tensors_in(tmp_path / "run"), tensors_in(tmp_path / "whole"))
    assert scores_in(tmp_path / "run") == scores_in(tmp_path / "whole")
    (served,) = bert_tf.load(tmp_path / "served").predict(["Ada"])
    np.testing.assert_allclose(
        served["embedding"], bert_tf.embed(["Ada"], tmp_path / "run")[0], atol=1e-5
    )


@pytest.mark.slow
def test_the_update_does_not_depend_on_how_the_batch_is_split(flags, tmp_path):
    flags = flags | {"encoder_dropout": 0, "warmup_proportion": 0, "num_train_epochs": 2}
    flags |= {"dev_file": None, "eval_steps": None, "learning_rate": 1e-3}
    run("run_embedder", output_dir=tmp_path / "one", **flags)
    split = {"num_cpu_devices": 2, "gradient_accumulation_steps": 2, "xla": True}
    run("run_embedder", output_dir=tmp_path / "four", **flags, **split)
    four, one = (without_key_biases(tensors_in(tmp_path / name)) for name in ("four", "one"))
    assert_same_tensors(four, one, 1e-5)
    four, one = (json.loads((tmp_path / n / "history.json").read_text()) for n in ("four", "one"))
    assert four["losses"] == pytest.approx(one["losses"], abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["recall_at_1", "spearman"])
def test_it_learns_classes_and_scores(metric, pretrained, tmp_path):
    things = list(OWNERS.values())
    rows = [{"text": f"{who} {c} {t}", "label": c} for who, t in OWNERS.items() for c in COLOURS]
    if metric == "spearman":
        rows = [
            {"text1": who, "text2": thing, "score": (3 * things.index(thing) + number) % 5}
            for number, who in enumerate(OWNERS)
            for thing in things
        ]
    rates = {
        "train_batch_size": 8,
        "learning_rate": 3e-3,
        "num_train_epochs": 60,
        "eval_steps": 999,
    }
    model = bert_tf.fine_tune(
        pretrained, tmp_path, train=rows, dev=rows, task="embedder", encoder_dropout=0, **rates
    )
    scores = scores_in(tmp_path)
    assert scores[f"before_{metric}"] < 0.5 < 0.9 < scores[f"eval_{metric}"]
    assert model.evaluate(rows)[metric] == pytest.approx(scores[f"eval_{metric}"])


@pytest.mark.slow
def test_both_passes_over_a_split_batch_have_the_same_dropout(flags, tmp_path, monkeypatch):
    first, losses = TwoPasses.first, TwoPasses.losses

    def remembering(passes, groups, seed):
        return first(passes, groups, seed) | {"first": passes._outputs(groups, seed)["pooled"]}

    def distance(outputs, batch):
        found = tf.reduce_max(tf.abs(outputs["pooled"] - batch["first"]), axis=1)
        return {"label": 0 * losses(outputs, batch)["label"] + tf.stop_gradient(found)}

    monkeypatch.setattr(TwoPasses, "first", remembering)
    monkeypatch.setattr(TwoPasses, "losses", staticmethod(distance))
    flags = flags | {"dev_file": None, "eval_steps": None, "gradient_accumulation_steps": 2}
    run("run_embedder", output_dir=tmp_path, num_train_epochs=1, **flags)
    found = json.loads((tmp_path / "history.json").read_text())["losses"]
    assert found == {"1": pytest.approx(0, abs=1e-5)}  # Other masks would differ by tenths.
