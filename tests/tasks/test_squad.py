import json
import shutil

import numpy as np
import pytest

import bert_tf
from bert_tf import Example, UserError
from bert_tf.readers import questions
from bert_tf.readers.example import Span
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import scoring_of
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from tests.support import MICRO, MICRO_FILES, SHARED, needs_shared, records_in, run, scores_in

ORIGINAL = {
    **MICRO_FILES,
    "train_file": MICRO / "squad_train.json",
    "predict_file": MICRO / "squad_dev.json",
    "init_checkpoint": MICRO / "pretrained/model.ckpt-300",
    "max_seq_length": 48,
    "doc_stride": 16,
    "max_query_length": 12,
    "n_best_size": 5,
    "version_2_with_negative": True,
    "do_train": True,
    "do_predict": True,
    "learning_rate": 3e-3,
    "num_train_epochs": 120,
}


def test_the_originals_command_on_its_folder_gives_its_results(tmp_path, caplog):
    results = shutil.ignore_patterns("*.json", "*.tf_record")
    folder = shutil.copytree(MICRO / "squad", tmp_path / "theirs", ignore=results)
    run("run_squad", output_dir=folder, **ORIGINAL)
    assert "nothing is left to train" in caplog.text
    assert (folder / "predictions.json").read_text() == (
        MICRO / "squad/predictions.json"
    ).read_text()
    assert records_in(folder / "eval.tf_record") == records_in(MICRO / "squad/eval.tf_record")

    def both(name):
        return [json.loads((parent / name).read_text()) for parent in (folder, MICRO / "squad")]

    ours, theirs = both("null_odds.json")
    assert ours == pytest.approx(theirs, abs=1e-4)
    ours, theirs = both("nbest_predictions.json")
    assert list(ours) == list(theirs)
    # In this question's last window, padding took one of the original's five best places.
    assert ours["dev4a"].pop()["text"] == "lifted"
    for name, answers in theirs.items():
        assert ours[name] == [pytest.approx(answer, abs=1e-4) for answer in answers], name
    assert {"eval_exact_match", "eval_f1"} < scores_in(folder).keys()


def write(path, context, *answers):
    entries = [
        {"id": str(n), "question": "?", "answers": [{"text": text, "answer_start": start}]}
        for n, (text, start) in enumerate(answers)
    ]
    path.write_text(json.dumps({"data": [{"paragraphs": [{"context": context, "qas": entries}]}]}))
    return str(path)


def test_a_misplaced_answer_is_found_nearby_or_reported(tmp_path, caplog):
    path = write(
        tmp_path / "a.json", "Ada met  Dana and Ada.", ("Ada", 15), ("met Dana", 0), ("Chen", 3)
    )
    kept = questions.for_training(questions.read(path), False)
    assert [example.spans[0][:2] for example in kept] == [(18, 21), (4, 13)]
    assert "1 of 3 answers are not within 100 characters" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"data": [{}]}', "'paragraphs' is missing"),
        ("[1]", "wrong type"),
        ('{"data": []}', "no questions"),
        ("{", "a.json:1"),
    ],
)
def test_a_file_that_is_not_squad_is_named(tmp_path, text, message):
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(UserError, match=message):
        questions.read(str(tmp_path / "a.json"))


def test_an_untrained_model_and_unmarked_version_2_data_are_refused(pretrained, tmp_path):
    with pytest.raises(UserError, match="no trained SQuAD head"):
        run("run_squad", init_checkpoint=pretrained, predict_file=ORIGINAL["predict_file"])
    with pytest.raises(UserError, match="add --version_2_with_negative"):
        bert_tf.fine_tune(pretrained, tmp_path, task="squad", train_file=ORIGINAL["train_file"])


def test_chinese_is_scored_by_character():
    examples = [Example("", "", spans=[Span(0, 0, "北京大学。")])] * 2
    scores = scoring_of(Answering()).score(examples, {"answer": ["北京", "北京大学"]})
    assert scores == pytest.approx({"f1": (2 / 3 + 1) / 2, "exact_match": 0.5})


def decoded_gold(task, tokenizer, examples):
    """The answers of a model that is sure of each window's targets."""
    windows = encode_split(task, tokenizer, examples, "train").windows
    logits = np.eye(task.max_seq_length, dtype="f")[windows["label_ids"]].swapaxes(1, 2)
    return task.decode({"logits": logits}, windows, examples)["answer"].tolist()


def test_offsets_slice_the_raw_passage(micro_tokenizer):
    passage = "  😀 zzz " + "b " * 30 + "E\u0301mile said 我在北京。"
    spans = [
        Span(passage.index(text), passage.index(text) + len(text), text)
        for text in ("E\u0301mile", "北京", "😀")
    ]
    examples = [Example("who", passage, spans=[span]) for span in spans]
    task = Answering(max_seq_length=16, doc_stride=4, max_query_length=4)
    assert decoded_gold(task, micro_tokenizer, examples) == [span.label for span in spans]


@needs_shared
@pytest.mark.slow
def test_the_gold_answers_of_xquad_chinese_come_back_unless_they_cut_a_piece():
    vocabulary = Vocabulary.read(str(SHARED / "checkpoints/chinese_L-12_H-768_A-12/vocab.txt"))
    tokenizer, examples = (
        Tokenizer(vocabulary),
        questions.read(str(SHARED / "data/xquad/xquad.zh.json")),
    )
    found = decoded_gold(Answering(max_answer_length=384), tokenizer, examples)

    def cuts_a_piece(example):
        tokens, (start, end, _) = tokenizer.tokenize(example.pair), example.spans[0]
        return start not in [t.start for t in tokens] or end not in [t.end for t in tokens]

    differs = [
        text != example.spans[0].label.strip()
        for text, example in zip(found, examples, strict=True)
    ]
    np.testing.assert_array_equal(differs, list(map(cuts_a_piece, examples)))
    assert (sum(differs), len(examples)) == (0, 1190)
