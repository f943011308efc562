"""Taggers for scripts that join a name to its neighbours. The sentences are model-written."""

import json

import numpy as np
import pytest

import bert_tf
from bert_tf import Example, UserError
from bert_tf.inference.predictor import answer_rows
from bert_tf.readers import conll, tagged, tags
from bert_tf.readers.options import TableOptions
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.tagging import joined_words
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from tests.export.in_ops import decoded_in_ops
from tests.support import MICRO, SHARED, needs_shared, run, scores_in
from tests.text import hub_folders

LABELS = ("B-LOC", "B-PER", "I-LOC", "I-PER", "O")
# Raw text, and its words with their tags.
SENTENCES = {
    "アキラはオスロに行きます。": "アキラ/B-PER は/O オスロ/B-LOC に/O 行きます/O 。/O",
    "하늘은 제주에 갔다": "하늘/B-PER 은/O 제주/B-LOC 에/O 갔다/O",
    "สมชายไปเชียงใหม่": "สมชาย/B-PER ไป/O เชียง/B-LOC ใหม่/I-LOC",
    "سافر وسمير لدمشق": "سافر/O و/O سمير/B-PER ل/O دمشق/B-LOC",
    "Ada ChenはNew Yorkに": "Ada/B-PER Chen/I-PER は/O New/B-LOC York/I-LOC に/O",
}
NAMES = [
    ("アキラ", "オスロ"),
    ("하늘", "제주"),
    ("สมชาย", "เชียงใหม่"),
    ("سمير", "دمشق"),
    ("Ada Chen", "New York"),
]


def sentence(slashed):
    return conll.sentence(*zip(*(w.split("/") for w in slashed.split()), strict=True), "a.txt", 1)


def tokenizer_of(kind, folder):
    if kind == "roberta":  # Each of these letters takes several pieces.
        return hub_folders.read(hub_folders.make(folder, kind))
    lines = (MICRO / "vocab.txt").read_text().split()
    letters = sorted(
        {*"".join(Tokenizer(Vocabulary(lines), kind == "uncased").words("".join(SENTENCES)))}
    )
    pieces = dict.fromkeys([*lines, *letters, *(f"##{letter}" for letter in letters)])
    return Tokenizer(Vocabulary(list(pieces)), kind == "uncased")


@pytest.mark.parametrize("crf", [False, True])
@pytest.mark.parametrize("kind", ["cased", "uncased", "roberta"])
def test_what_is_learned_from_words_is_found_in_raw_text(kind, crf, tmp_path):
    tokenizer, examples = tokenizer_of(kind, tmp_path), list(map(sentence, SENTENCES.values()))
    assert all(joined_words.are_usual([example], tokenizer) for example in examples)
    task = Tagging(LABELS, max_seq_length=16, crf=crf, splits_words=True)
    learned = encode_split(task, tokenizer, examples, "train").windows["label_ids"]
    logits = 9 * np.eye(len(LABELS), dtype="f")[learned.padded(16)]
    outputs = {"logits": logits, "transitions": np.zeros((len(logits), 5, 5), "f")}

    raw = list(map(Example, SENTENCES))
    in_numpy = task.decode(outputs, encode(task, tokenizer, raw), raw)
    for answers in (decoded_in_ops(task, tokenizer, raw, outputs), in_numpy):
        found = [row["entities"] for row in answer_rows(answers)]
        assert [tuple(entity["text"] for entity in row) for row in found] == NAMES
        assert scoring_of(task).score(examples, answers)["f1"] == 1


def test_part_of_a_name_is_no_match():
    task, example = Tagging(LABELS, splits_words=True), sentence(next(iter(SENTENCES.values())))
    spans = [{"label": "PER", "start": 0, "end": 2}, {"label": "LOC", "start": 4, "end": 7}]
    answers = {"entities_json": [json.dumps(spans)], "probability": np.ones(1)}
    assert scoring_of(task).score([example], answers)["f1"] == 0.5
    (mistake,) = scoring_of(task).review([example], answers).mistakes
    assert (mistake.example, mistake.found) == (example, "アキ [PER]; オスロ [LOC]")


def test_a_stored_tagger_reads_words_as_it_learned_them(micro_tokenizer):
    examples = [sentence("Ada/B-PER は/O"), sentence("Ada-b/B-PER left/O")]
    assert Tagging(LABELS).inputs(examples) == examples
    assert not joined_words.are_usual(examples[1:], micro_tokenizer)
    assert Tagging(LABELS).record().format_version == 1
    assert Tagging(LABELS, splits_words=True).record().format_version == 3


def test_a_sentences_windows_do_not_depend_on_the_row_before_it(micro_tokenizer):
    task, words = Tagging(LABELS, splits_words=True), sentence("Ada/B-PER は/O left/O")
    alone = encode(task, micro_tokenizer, [words])
    second = encode(task, micro_tokenizer, [Example("北京"), words])
    assert second["ends"].row(1).tolist() == alone["ends"].row(0).tolist()


def test_dev_has_the_words_of_raw_text(micro_tokenizer):
    task, examples = Tagging(LABELS), [sentence("Ada-b/B-PER left/O")]
    raw = encode(task, micro_tokenizer, [Example(examples[0].text)])
    dev = encode_split(task, micro_tokenizer, examples, "dev").windows
    assert dev["opens"].values.tolist() == raw["opens"].values.tolist()


@pytest.mark.slow
def test_a_run_its_export_and_evaluate_agree(pretrained, tmp_path):
    rows = [
        {"text": f"{who}s lifted it", "label": [[0, len(who), "PER"]]}
        for who in ("Ada", "Boris", "Chen", "Dana")
    ]
    rates = {
        "learning_rate": 3e-3,
        "train_batch_size": 4,
        "num_train_epochs": 60,
        "eval_steps": 999,
    }
    folder, flags = tmp_path / "run", {"task": "tagger", "offsets": "characters", **rates}
    model = bert_tf.fine_tune(pretrained, folder, train=rows, dev=rows, **flags)
    assert scores_in(folder)["eval_f1"] == model.evaluate(rows)["f1"] == 1
    run("export", model_dir=folder, export_dir=tmp_path / "served")
    (answer,) = bert_tf.load(tmp_path / "served").predict(["Chens lifted it"])
    (entity,) = answer["entities"]
    assert entity.items() >= {"label": "PER", "text": "Chen", "start": 0, "end": 4}.items()


def test_names_that_share_a_piece_are_counted(micro_tokenizer, caplog):
    joined_words.warn_of_shared_tokens([sentence("Ada/B-PER アキラ/B-PER は/O")], micro_tokenizer)
    assert "100% of the entities" in caplog.text
    joined_words.warn_of_shared_tokens(
        [sentence("Ada/B-PER left/O 北/B-LOC 京/O")], micro_tokenizer
    )
    assert len(caplog.records) == 1


def with_offsets(folder, rows, shift):
    lines = (
        json.dumps({"text": text, "label": [[start, end + shift, "X"] for start, end in spans]})
        for text, spans in rows
    )
    (folder / "a.jsonl").write_text("\n".join(lines))
    return str(folder / "a.jsonl")


@pytest.mark.parametrize(
    ("text", "spans"),
    [
        ("张三在北京工作了很多年。", [(0, 2), (3, 5)]),
        ("アキラはオスロに行きます。", [(0, 3), (4, 7)]),
        ("田中さんは東京に行きます。", [(0, 2), (5, 7)]),
        ("하늘은 제주에서 왔다", [(0, 2), (4, 6)]),
        ("سافر سمير لدمشق", [(5, 9), (11, 15)]),
    ],
)
def test_entities_that_end_one_character_early_are_asked_about(tmp_path, text, spans):
    right = tagged.read(with_offsets(tmp_path, [(text, spans)], 0), TableOptions(), True)
    path = with_offsets(tmp_path, [(text, spans)], -1)
    with pytest.raises(UserError, match=r"is meant, give --offsets=inclusive"):
        tagged.read(path, TableOptions(), True)
    assert tagged.read(path, TableOptions(offsets="inclusive"), True) == right
    assert tagged.read(path, TableOptions(offsets="characters"), True) != right


@needs_shared
def test_the_peoples_daily_is_told_from_its_inclusive_copy(tmp_path):
    found = tagged.read(str(SHARED / "data/peoples-daily-ner/example.dev"), TableOptions(), True)
    rows = []
    for example in found[:200]:
        entities = tags.entities(example.spans, [word.label for word in example.spans])
        rows.append((example.text, [entity[:2] for entity in entities]))
    assert len(tagged.read(with_offsets(tmp_path, rows, 0), TableOptions(), True)) == 200
    with pytest.raises(UserError, match="--offsets=inclusive"):
        tagged.read(with_offsets(tmp_path, rows, -1), TableOptions(), True)
