"""Taggers as forks train them, and `--crf`."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import Example, UserError
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.inference.predictor import answer_rows
from bert_tf.readers import tagged
from bert_tf.readers.label_lists import read_label_list
from bert_tf.readers.options import TableOptions
from bert_tf.readers.tags import to_bio
from bert_tf.runtime.runner import on_token_ids
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.options import LabelOptions
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.tagging import special_tags
from bert_tf.tasks.tagging.task import Tagging
from tests.support import assert_same_answers, copy_model, run, scores_in, tensors_in
from tests.tf1_forks import INPUTS, TOKENS, freeze, session, weight

LABELS = ["O", "B-PER", "I-PER", "X", "[CLS]", "[SEP]"]  # Numbered from 1.
TEXT = "Ada lifted old kettles"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("PAD O B-LOC X CLS SEP", "PAD X CLS SEP"),
        ("[Padding] [##WordPiece] B_LOC O <START>", "[Padding] [##WordPiece] <START>"),
        ("NOUN VERB X [CLS]", "[CLS]"),
        ("B I O X", "X"),
        ("O X", ""),
    ],
)
def test_fillers_are_told_from_tags(labels, expected):
    assert special_tags.among(labels.split()) == tuple(expected.split())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffO\r\nB-PER \r\n\r\n", ["O", "B-PER"]),
        ("B-PER\t2\nO\t1\n", ["O", "B-PER"]),
        ("grade 2\ngrade 1\n", ["grade 2", "grade 1"]),
    ],
)
def test_a_file_of_labels(tmp_path, text, expected):
    (tmp_path / "labels.txt").write_text(text, newline="")
    assert LabelOptions(labels=[str(tmp_path / "labels.txt")]).labels == expected


def test_a_pickle_is_never_read():
    with pytest.raises(UserError, match="never unpickled"):
        read_label_list("label2id.pkl")


def test_targets_are_the_forks_own_and_decode_to_the_entities(micro_tokenizer, tmp_path):
    labels = ["[PAD]", "O", "B-PER", "M-PER", "E-PER", "S-PER", "X", "[CLS]", "[SEP]"]
    (tmp_path / "a.txt").write_text("Ada B-PER\nChen M-PER\nAda-b E-PER\nthe O\nDana S-PER\n")
    examples = tagged.read(str(tmp_path / "a.txt"), TableOptions(), True)
    task = Tagging(labels, 32, fillers=special_tags.among(labels))
    windows = encode_split(task, micro_tokenizer, examples, "dev").windows
    expected = ["[CLS]"]
    for word, tag in map(str.split, (tmp_path / "a.txt").read_text().splitlines()):
        expected += [tag] + ["X"] * (len(micro_tokenizer.encode(word)) - 1)
    assert [labels[n] for n in windows["label_ids"].row(0)] == [*expected, "[SEP]"]
    assert windows["label_weights"].values.all()

    outputs = {"logits": 9 * np.eye(9, dtype="f")[windows["label_ids"].padded(32)]}
    assert scoring_of(task).score(examples, task.decode(outputs, windows, examples))["f1"] == 1
    raw = encode(task, micro_tokenizer, [Example(examples[0].text)])
    (answer,) = answer_rows(task.decode(outputs, raw, examples))
    assert [entity["text"] for entity in answer["entities"]] == ["Ada Chen Ada-b", "Dana"]


def tags_by_hand(logits, transitions, tokenizer):
    """The best of all paths in which no word begins with a filler."""
    opens = [False, *(not t.piece.startswith("##") for t in tokenizer.tokenize(TEXT)), False]
    paths = np.array(list(itertools.product(*(range(1, 4) if o else range(7) for o in opens))))
    scores = logits[np.arange(len(opens)), paths].sum(1)
    scores += transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    return [LABELS[n - 1] for n in paths[scores.argmax()][opens]]


@pytest.mark.parametrize(
    ("kernel", "bias", "transitions", "frozen"),
    [
        ("output_weights", "output_bias", None, False),
        ("ner/output_weights", "ner/output_bias", None, True),
        ("dense/kernel", "dense/bias", "crf_loss/transition", False),
        ("project/logits/W", "project/logits/b", "crf_loss/transitions", True),
    ],
)
def test_a_forks_tagger_gives_its_own_tags(
    kernel, bias, transitions, frozen, micro_tokenizer, tmp_path
):
    ids = [micro_tokenizer.vocabulary.ids[marker] for marker in ("[CLS]", "[SEP]")]
    ids[1:1] = micro_tokenizer.encode(TEXT)
    given = np.zeros((3, 1, 40), int)
    given[:2, 0, : len(ids)] = ids, [1] * len(ids)
    with session() as graph:
        is_original = kernel.endswith("output_weights")
        head = {kernel: (7, 32) if is_original else (32, 7), bias: (7,)}
        head |= {transitions: (7, 7)} if transitions else {}
        scope = "new/" * (kernel == "output_weights")  # The classifier has those names.
        head = {name: weight(graph, scope + name, *shape) for name, shape in head.items()}
        tokens = tf.reshape(graph.graph.get_tensor_by_name(TOKENS), [-1, 32])
        logits = tf.matmul(tokens, head[kernel], transpose_b=is_original) + head[bias]
        logits = tf.tanh(logits) if kernel.startswith("project") else logits
        path = tmp_path / "fork"
        if frozen:
            freeze(graph, path / "model.pb", logits.name, *(v.name for v in head.values()))
        logits, head = graph.run((logits, head), dict(zip(INPUTS.values(), given, strict=True)))
    if not frozen:
        stored = tensors_in(copy_model("classifier", path))
        stored = {n: v for n, v in stored.items() if n.startswith("bert/") and "adam" not in n}
        bundle.write(str(path / "model.ckpt-937"), stored | head)
    tags = tags_by_hand(logits, head.get(transitions, np.zeros((7, 7))), micro_tokenizer)

    predictor = bert_tf.load(path, labels=LABELS)
    assert predictor.task.record().format_version == 2
    (tmp_path / "words.txt").write_text("\n\n".join(["\n".join(TEXT.split())] * 2))
    examples = tagged.read(str(tmp_path / "words.txt"), TableOptions(), False)
    found = predictor.task.word_tags(examples, predictor.answer(examples, 2))[0]
    assert found == to_bio(tags)
    ours = on_token_ids(predictor.model)(*given.astype("i"))["logits"][0, : len(ids)]
    np.testing.assert_allclose(ours, logits[: len(ids)], atol=1e-4)
    with pytest.raises(UserError, match="has a head with 7 classes, not 5"):
        bert_tf.load(path, labels=LABELS[1:])
    with pytest.raises(UserError, match="does not store its"):
        bert_tf.load(path)


@pytest.fixture(scope="module")
def with_crf(tagger_flags, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crf")
    flags = tagger_flags | {"crf": True, "xla": True, "eval_steps": 999}
    run("run_tagger", output_dir=folder / "run", export_dir=folder / "export", **flags)
    return folder


@pytest.mark.slow
def test_a_crf_learns_under_xla_and_its_export_tags_long_texts(with_crf):
    assert scores_in(with_crf / "run")["eval_f1"] > 0.97
    assert json.loads((with_crf / "run/bert_tf.json").read_text())["format_version"] == 2
    assert np.abs(tensors_in(with_crf / "run")["head/transitions/adam_m"]).max() > 0
    texts = ["Émile lifted the old kettle. " * 150, ""]
    ours, served = (bert_tf.load(with_crf / name).predict(texts) for name in ("run", "export"))
    assert ours[0]["entities"][-1]["start"] > len(texts[0]) - 30  # Over 32 windows.
    assert_same_answers([a["entities"] for a in served], [a["entities"] for a in ours])


@pytest.mark.slow
def test_what_cannot_work_with_a_crf_is_refused_by_name(with_crf, tagger_flags, tmp_path):
    model = with_crf / "run"
    with pytest.raises(UserError, match=r"--teacher .* --crf"):
        run("run_tagger", teacher=model, output_dir=tmp_path / "student", **tagger_flags)
    with pytest.raises(UserError, match="no CRF"):
        run("export", model_dir=model, export_dir=tmp_path / "e", format="huggingface")
    with pytest.raises(UserError, match="has a CRF"):
        run("run_tagger", init_checkpoint=model, dev_file=tagger_flags["dev_file"], crf=False)


@pytest.mark.slow
def test_a_crf_runs_from_onnx(with_crf, tmp_path):
    run("export", model_dir=with_crf / "run", export_dir=tmp_path, format="onnx")
    (answer,) = bert_tf.load(tmp_path).predict(["Ada lifted the red ladder ."])
    assert [entity["text"] for entity in answer["entities"]] == ["Ada", "red ladder"]
