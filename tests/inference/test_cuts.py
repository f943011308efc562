"""Whatever answers texts says how many of them it cut."""

import dataclasses

import hypothesis
import pytest
from hypothesis import strategies

import bert_tf
from bert_tf import Example
from bert_tf.inference import cuts, streaming
from bert_tf.inference.predictor import Predictor
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.encoding import encode
from tests.export import micro_models
from tests.support import ROOT, run

RELEASE = ROOT / "tests/data/release_1"
TEXTS = ["the kettle", "the red kettle " * 30, "", "我在北京" * 30, "Ada"]
PARTS = ["the", " ", "  ", " red", "\n", "kettle", "北", "é", "\u200b ", "ﷺ", "."]
SOME_TEXT = strategies.lists(strategies.sampled_from(PARTS), max_size=16).map("".join)


@pytest.fixture(scope="module", params=["bert", "roberta", "xlm-roberta"])
def tokenizer(request, tmp_path_factory):
    return micro_models.tokenizer_of(request.param, tmp_path_factory.mktemp("tokenizer"))


@pytest.mark.parametrize(
    ("task", "longer"),
    [
        (Classification(("a", "b"), max_seq_length=14), {"max_seq_length": 9999}),
        (Embedding(14, prefix_ids=(7, 8)), {"max_seq_length": 9999}),
        (Answering(9999, max_query_length=5), {"max_query_length": 999}),
    ],
)
@hypothesis.given(text=SOME_TEXT, pair=SOME_TEXT)
def test_a_text_counts_as_cut_if_its_window_lacks_a_token(tokenizer, task, longer, text, pair):
    model, example = Predictor(task, tokenizer, None), Example(text, pair)
    tasks = task, dataclasses.replace(task, **longer)
    kept, whole = (encode(t, tokenizer, [example])["input_ids"].row(0).tolist() for t in tasks)
    assert cuts.count(model, [example]) == (kept != whole)


@pytest.mark.parametrize("model", ["single", "int8", "saved_model"])
def test_predict_says_it_once_for_a_whole_file(model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(streaming, "CHUNK", 2)
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    run("predict", model_dir=RELEASE / model, input_file=tmp_path / "a.txt")
    (message,) = (message for message in caplog.messages if " cut " in message)
    assert message.startswith("2 of 5 texts were cut to 24 tokens.")


def test_python_and_features_say_it_too_and_windows_cut_nothing(pretrained, tmp_path, caplog):
    bert_tf.load(RELEASE / "sliding").predict(TEXTS)
    model = bert_tf.load(RELEASE / "int8")
    model.predict(TEXTS[::2])
    assert " cut " not in caplog.text
    model.predict(TEXTS[:2])
    assert "1 of 2 texts was cut" in caplog.text
    (tmp_path / "a.txt").write_text("\n".join(TEXTS))
    files = {"input_file": tmp_path / "a.txt", "output_file": tmp_path / "a.jsonl"}
    run("extract_features", init_checkpoint=pretrained, max_seq_length=9, layers=-1, **files)
    assert "2 of 5 texts were cut to 9 tokens" in caplog.text
