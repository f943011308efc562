"""A typed flag is honoured or refused."""

import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import UserError
from tests.export import micro_models
from tests.support import MICRO, MICRO_FILES, ROOT, assert_same_answers, run

RELEASE = ROOT / "tests/data/release_1"
ROWS = RELEASE / "single.tsv"
TEXTS = ["Ada lifted the red kettle.", "the old ladder " * 30]


@pytest.mark.parametrize(
    ("command", "model", "flags"),
    [
        ("export", "single", {"format": "release", "model_name": "bert"}),
        ("export", "single", {"format": "huggingface", "text_ops": False}),
        ("export", "single", {"format": "onnx", "text_ops": True}),
        ("export", "single", {"text_column": "text"}),
        ("export", "single", {"dev_file": ROWS, "keep_columns": "all"}),
        ("export", "single", {"dev_file": ROWS, "data_dir": RELEASE}),
        ("export", "single", {"dev_file": ROWS, "xnli_language": "zh"}),
        ("export", "single", {"takes_pairs": True}),
        ("export", "single", {"embedding_only": True, "labels": "a,b"}),
        ("export", "pretrained", {"format": "huggingface", "max_seq_length": 20}),
        ("export", "tagger", {"format": "release", "truncation": "tail"}),
        ("predict", "single", {"window_merge": "max"}),
        ("predict", "single", {"label_separator": "|"}),
        ("predict", "single", {"max_seq_length": "auto"}),
        ("predict", "single", {"text_column": "text"}),
        ("predict", "single", {"text": None, "input_file": ROWS, "skip_labels": "old"}),
        ("predict", "regression", {"scale_labels": False}),
        ("predict", "single", {"iterations_per_loop": 10}),
        ("predict", "regression", {"labels": "a,b"}),
        ("predict", "squad", {"pooling": "mean"}),
        ("predict", "onnx", {"do_lower_case": False}),
        ("predict", "int8", {"task_name": "mnli"}),
        ("predict", "saved_model", {"vocab_file": MICRO / "vocab.txt"}),
        ("export", "regression", {"scale_labels": True}),
        ("serve", "single", {"rerank_depth": 20}),
        ("serve", None, {"index_dir": RELEASE / "index", "model_name": "faq"}),
        ("fill_mask", "pretrained", {"text": "a", "text_pair": "b", "top_k": 5}),
    ],
)
def test_a_flag_that_would_change_nothing_is_refused(command, model, flags, tmp_path):
    usual = {"export": {"export_dir": tmp_path / "out"}, "predict": {"text": "a"}}.get(command, {})
    usual["init_checkpoint" if command == "fill_mask" else "model_dir"] = model and RELEASE / model
    name = list(flags)[-1]
    with pytest.raises(UserError, match=f"--{name}[ ,]|flag '{name}'"):
        run(command, **usual | flags)
    assert not list(tmp_path.iterdir())


def test_a_pair_that_the_model_cannot_judge_is_refused(tmp_path):
    model = micro_models.write(tmp_path / "run", "roberta", "prompt")
    with pytest.raises(UserError, match="has not learned whether one sentence follows"):
        run("fill_mask", init_checkpoint=model, text="a", text_pair="b")


def test_a_vocabulary_that_a_model_would_not_read_is_refused(tmp_path):
    model = micro_models.write(tmp_path / "run", "roberta", "vectors")
    with pytest.raises(UserError, match=r"cannot replace the model's own vocab.json"):
        bert_tf.load_tokenizer(model, vocab_file=MICRO / "vocab.txt")
    assert bert_tf.load_tokenizer(model, vocab_file=model / "vocab.json").encode("a")


def test_a_plain_folder_stores_the_tasks_flags_and_is_scored(tmp_path, capsys):
    flags = {"task_name": "mrpc", "labels": "0,1", "max_seq_length": 40, **MICRO_FILES}
    folders = {"model_dir": MICRO / "classifier", "export_dir": tmp_path / "hub"}
    run("export", format="huggingface", data_dir=MICRO / "mrpc", **folders, **flags)
    assert capsys.readouterr().out.count("0.6744") == 2  # The accuracy before and after.
    rows = [line.split("\t") for line in (MICRO / "mrpc/test.tsv").read_text().splitlines()[1:]]
    answers = bert_tf.load(tmp_path / "hub").predict([r[3] for r in rows], [r[4] for r in rows])
    golden = np.loadtxt(MICRO / "classifier/test_results.tsv").tolist()
    assert_same_answers([answer["probabilities"] for answer in answers], golden)


def test_a_plain_folder_can_give_vectors_in_place_of_labels(tmp_path):
    flags = {"model_dir": RELEASE / "single", "embedding_only": True, "pooling": "max"}
    run("export", export_dir=tmp_path / "hub", format="huggingface", **flags)
    assert json.loads((tmp_path / "hub/config.json").read_text())["architectures"] == ["BertModel"]
    (found,) = bert_tf.load(tmp_path / "hub").predict(TEXTS[:1])
    expected = layers_of(RELEASE / "single", TEXTS[0])[-1].max(axis=0)
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-5)


def test_an_export_can_pool_an_earlier_layer(tmp_path):
    flags = {"model_dir": RELEASE / "single", "embedding_only": True, "format": "onnx"}
    run("export", export_dir=tmp_path, pooling_layer=-2, **flags)
    (found,) = bert_tf.load(tmp_path).predict(TEXTS[:1])
    expected = layers_of(RELEASE / "single", TEXTS[0])[-2].mean(axis=0)
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-5)
    with pytest.raises(bert_tf.UserError, match="from -2 to 1"):
        run("export", export_dir=tmp_path, pooling_layer=2, **flags)


def layers_of(model, text):
    tokenizer = bert_tf.load_tokenizer(model)
    ids = [tokenizer.vocabulary.cls_id, *tokenizer.encode(text), tokenizer.vocabulary.sep_id]
    outputs = bert_tf.load_encoder(model)({"input_ids": np.array([ids])}, all_layers=True)
    return np.concatenate(outputs["layer_outputs"])


def vectors(model, folder, **flags):
    (folder / "a.txt").write_text("\n".join(TEXTS))
    files = {"input_file": folder / "a.txt", "output_file": folder / "a.npy"}
    run("extract_features", init_checkpoint=model, **files, **flags)
    return np.load(folder / "a.npy")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, lambda layers: layers[-1].mean(axis=0)),
        ({"layers": -2}, lambda layers: layers[-2].mean(axis=0)),
        ({"layers": "1,0", "pooling": "cls"}, lambda layers: layers[::-1, 0].ravel()),
    ],
)
def test_pooled_vectors_come_from_the_named_layers(pretrained, tmp_path, flags, expected):
    found = vectors(pretrained, tmp_path, max_seq_length=32, **flags)[0]
    np.testing.assert_allclose(found, expected(layers_of(pretrained, TEXTS[0])), atol=1e-5)


def test_a_sentence_models_pooled_vectors_are_those_of_predict(tmp_path):
    model = micro_models.write(tmp_path / "run", "albert", "vectors")
    expected = [row["embedding"] for row in bert_tf.load(model).predict(TEXTS)]
    assert_same_answers(vectors(model, tmp_path).tolist(), expected)
    with pytest.raises(UserError, match=r"only for its last layer. Drop --layers"):
        vectors(model, tmp_path, layers=0)


def test_a_folder_that_holds_a_run_and_an_export_means_the_run(tmp_path):
    folder = shutil.copytree(RELEASE / "regression", tmp_path / "run")
    shutil.copytree(RELEASE / "int8/1", folder / "1")  # A classifier, from before it was retrained.
    assert bert_tf.load(folder).predict(TEXTS[:1])[0].keys() == {"score"}
    assert "label" in bert_tf.load(folder / "1").predict(TEXTS[:1])[0]
