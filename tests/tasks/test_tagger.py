import json

import numpy as np
import pytest

import bert_tf
from bert_tf import Example, UserError
from bert_tf.inference.predictor import answer_rows
from bert_tf.readers import tagged, tags
from bert_tf.readers.options import TableOptions
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.tagging.task import Tagging
from tests.support import SHARED, TINY, needs_shared, release_folder, run, scores_in

WORDS, BIO = ["Ada", "Chen", "Dana", "met", "北京"], ["B-PER", "I-PER", "B-PER", "O", "B-LOC"]
LABELS = ("B-LOC", "B-PER", "I-LOC", "I-PER", "O")


def columns(row, line="{} {}\n"):
    return "".join(map(line.format, WORDS, row))


def read(path, text, encoding="utf-8", names=None, **options):
    path.write_text(text, encoding)
    return tagged.read(str(path), TableOptions(**options), True, names)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("-DOCSTART- -X- O\n\n" + columns(BIO, "{} NN {}\n") + "\n\n", {}),
        (columns(["I-PER", "I-PER", "B-PER", "O", "I-LOC"], "{}\t{} \r\n"), {"encoding": "utf-16"}),
        (columns(["B-PER", "E-PER", "S-PER", "o", "s-LOC"]), {}),
        (columns(BIO, "{1} {0}\n"), {"text_column": "1", "label_column": "0"}),
        (json.dumps({"Tokens": WORDS, "tags": BIO}), {}),
        (json.dumps({"tokens": WORDS, "ner_tags": [1, 3, 1, 4, 0]}), {"names": LABELS}),
    ],
)
def test_every_scheme_and_layout_gives_the_same_sentence(tmp_path, text, options):
    (example,) = read(tmp_path / "a.txt", text, **options)
    assert [(example.text[s.start : s.end], s.label) for s in example.spans] == list(
        zip(WORDS, BIO, strict=True)
    )


def test_chinese_characters_are_joined_and_spans_give_the_same_words(tmp_path):
    (by_line,) = read(tmp_path / "a.txt", "在 O\n北 B-LOC\n京 I-LOC\n")
    (by_span,) = read(tmp_path / "b.txt", '{"text": "在北京", "label": [[1, 3, "LOC"]]}')
    assert (by_line.text, by_line.spans) == (by_span.text, by_span.spans)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a O\nb O\nc\n", "a.txt:3: expected 2 columns"),
        ("a\nb\n", "has 1 column"),
        ("a B-PER\n\nb PER\n", "a.txt:3: .*'PER' has no prefix"),
        ("a 0\nb 1\n", "the tags are numbers"),
        ('{"tokens": ["a"], "tags": []}', 'a.txt:1: expected "tokens" and as many'),
        ('{"text": "a", "entities": [[0, 5, "X"]]}', "outside the text"),
        ("\n", "no sentences"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.txt", text)


def answers_of(task, examples, windows, label_ids):
    logits = 9 * np.eye(len(task.labels), dtype="f")[label_ids.padded(task.max_seq_length)]
    return task.decode({"logits": logits}, windows, examples)


def test_targets_decode_to_the_entities_across_windows_and_punctuation(micro_tokenizer, tmp_path):
    text = '😀 O\nzzz O\nAda-b B-PER\n"Chen\\ I-PER\nlifted O\n' + columns(BIO) * 3
    examples, task = read(tmp_path / "a.txt", text), Tagging(LABELS, max_seq_length=8)
    windows = encode_split(task, micro_tokenizer, examples, "train").windows
    assert (
        scoring_of(task).score(examples, answers_of(task, examples, windows, windows["label_ids"]))[
            "f1"
        ]
        == 1
    )
    raw = encode(task, micro_tokenizer, [Example(examples[0].text)])
    (answer,) = answer_rows(answers_of(task, examples, raw, windows["label_ids"]))
    assert [span["text"] for span in answer["entities"]] == [
        'Ada-b "Chen\\',
        *["Ada Chen", "Dana", "北京"] * 3,
    ]
    first = {"label": "PER", "text": 'Ada-b "Chen\\', "start": 6, "end": 18}
    assert answer["entities"][0].items() >= first.items()


def test_each_entity_has_the_probability_of_its_least_certain_word(micro_tokenizer):
    task, examples = Tagging(("B-PER", "I-PER", "O"), 8), [Example("red kettle the ladder")]
    windows = encode(task, micro_tokenizer, examples)
    shares = np.full((1, 8, 3), 1 / 3, np.float32)
    shares[0, 1:5] = [[0.9, 0.05, 0.05], [0.2, 0.6, 0.2], [0.3, 0.3, 0.4], [0.7, 0.2, 0.1]]
    (answer,) = answer_rows(task.decode({"logits": np.log(shares)}, windows, examples))
    found = [(entity["text"], entity["probability"]) for entity in answer["entities"]]
    assert found == [("red kettle", 0.6), ("ladder", 0.7)]
    assert answer["probability"] == pytest.approx(0.4)


def test_parts_of_speech_are_one_word_each(micro_tokenizer, tmp_path):
    rows = "# text\n1-2\tx\t_\t_\n1\tred\t_\tADJ\n2\told\t_\tADJ\n3\tkettles\t_\tNOUN\n"
    examples, task = read(tmp_path / "a.conllu", rows), Tagging(("ADJ", "NOUN"))
    windows = encode_split(task, micro_tokenizer, examples, "train").windows
    answers = answers_of(
        task, examples, windows, windows["label_ids"].with_values(windows["label_ids"].values * 0)
    )
    assert task.word_tags(examples, answers) == [["ADJ"] * 3]
    assert list(scoring_of(task).score(examples, answers).values()) == pytest.approx([2 / 3] * 4)
    assert not tags.are_entities(task.labels)


def test_it_tags_raw_text_and_columns(tagger_flags, tmp_path):
    flags = dict(tagger_flags, eval_steps=999)
    bert_tf.fine_tune(flags.pop("init_checkpoint"), tmp_path, task="tagger", **flags)
    assert scores_in(tmp_path)["eval_f1"] > 0.97
    (tmp_path / "raw.txt").write_text("  Émile lifted the old kettle.\n")
    run("run_tagger", output_dir=tmp_path, test_file=tmp_path / "raw.txt")
    row = (tmp_path / "predictions.tsv").read_text().splitlines()[1]
    assert row.split("\t")[0] == "Émile [PER 2:7]; old kettle [THING 19:29]"
    (tmp_path / "words.txt").write_text("Ada\nlifted\nthe\nred\nladder\n.\n\nChen\nlifted\n")
    run("run_tagger", output_dir=tmp_path, test_file=tmp_path / "words.txt")
    assert (
        (tmp_path / "predictions.conll")
        .read_text()
        .startswith("Ada\tB-PER\nlifted\tO\nthe\tO\nred\tB-THING\nladder\tI-THING\n.\tO\n\nChen\t")
    )
    with pytest.raises(UserError, match=r"no trained classifier head.*It has a tagger head"):
        run("run_classifier", init_checkpoint=tmp_path, test_file=tmp_path / "raw.txt")


@needs_shared
@pytest.mark.large
def test_tiny_learns_conll_2003(tmp_path):
    options = {"data_dir": SHARED / "data/conll2003", "learning_rate": 3e-4, "num_train_epochs": 4}
    bert_tf.fine_tune(release_folder(TINY), tmp_path, task="tagger", **options)
    assert scores_in(tmp_path)["eval_f1"] >= 0.82
