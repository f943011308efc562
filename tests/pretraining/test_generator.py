import collections
import gzip
import json
import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bert_tf import UserError
from bert_tf.pretraining.corpus import sharded
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions
from bert_tf.pretraining.corpus.pairs import pairs_of
from bert_tf.pretraining.corpus.reading import read_corpus
from tests.support import MICRO, run

FLAGS = {
    "input_file": MICRO / "corpus.txt",
    "vocab_file": MICRO / "vocab.txt",
    "max_seq_length": 48,
    "max_predictions_per_seq": 7,
}
MASK = 5


def read(path):
    examples = (
        tf.train.Example.FromString(raw.numpy()) for raw in tf.data.TFRecordDataset(str(path))
    )
    return [
        {n: list(f.int64_list.value or f.float_list.value) for n, f in e.features.feature.items()}
        for e in examples
    ]


def make(path, **flags):
    run("create_pretraining_data", output_file=path, **FLAGS | flags)
    return read(path)


def masked(record):
    count = int(sum(record["masked_lm_weights"]))
    return dict(zip(record["masked_lm_positions"][:count], record["masked_lm_ids"], strict=False))


def unmasked(record):
    return [
        masked(record).get(n, token)
        for n, token in enumerate(record["input_ids"])
        if record["input_mask"][n]
    ]


@pytest.mark.parametrize(
    ("golden", "flags"),
    [
        ("records", {"dupe_factor": 3}),
        ("records_wwm", {"dupe_factor": 2, "do_whole_word_mask": True, "random_seed": 7}),
    ],
)
def test_original_order_gives_the_originals_records(tmp_path, golden, flags):
    outputs = {"output_file": f"{tmp_path}/a,{tmp_path}/b"}
    run("create_pretraining_data", original_order=True, **FLAGS | flags | outputs)
    expected = read(MICRO / f"{golden}.tfrecord")
    assert (read(tmp_path / "a"), read(tmp_path / "b")) == (expected[::2], expected[1::2])


def histograms(records):
    kinds = collections.Counter(
        "mask" if r["input_ids"][n] == MASK else r["input_ids"][n] == was
        for r in records
        for n, was in masked(r).items()
    )
    return {
        "80/10/10": kinds,
        "positions": collections.Counter(n // 8 for r in records for n in masked(r)),
        "masks": collections.Counter(max(4, len(masked(r))) for r in records),
        "lengths": collections.Counter(max(2, sum(r["input_mask"]) // 8) for r in records),
        "labels": collections.Counter(r["next_sentence_labels"][0] for r in records),
    }


@pytest.mark.parametrize("mode", [{}, {"beam_runner": "FnApiRunner"}], ids=["default", "beam"])
def test_the_records_have_the_originals_statistics(tmp_path, mode, caplog):
    # A short document makes many short records at once, so that draw is tested apart, below.
    flags = {"dupe_factor": 60, "short_seq_prob": 0}
    original = histograms(make(tmp_path / "original", original_order=True, **flags))
    records = make(tmp_path / "ours", **flags, **mode)
    for name, ours in histograms(records).items():
        table = [
            [counts[key] for key in ours | original[name]] for counts in (ours, original[name])
        ]
        assert stats.chi2_contingency(table).pvalue > 0.001, name
    assert f"{len(records):,} instances" in caplog.messages[-1]


def test_short_sequences_are_drawn_at_the_stated_rate():
    corpus, options, rng = [range(0, 400, 2)] * 2, InstanceOptions(), random.Random(0)
    firsts = [next(pairs_of(corpus, 0, options, rng)) for _ in range(3000)]
    lengths = [
        p.first_end - p.first_start + p.second_end - p.second_start
        for p in firsts
        if not p.is_random
    ]
    assert stats.binomtest(sum(n < 125 for n in lengths), len(lengths), 0.1).pvalue > 0.001


@given(
    st.lists(st.lists(st.integers(1, 30), min_size=1, max_size=6), min_size=1, max_size=3),
    st.integers(5, 40),
    st.sampled_from(["next_sentence", "sentence_order", "none"]),
    st.integers(),
)
def test_a_pair_fits_and_stays_in_its_documents(documents, length, objective, seed):
    corpus = [(1000 * n + np.cumsum([0, *sizes])).tolist() for n, sizes in enumerate(documents)]
    options = InstanceOptions(max_seq_length=length, sentence_objective=objective)
    for a, b, c, d, is_random in pairs_of(corpus, 0, options, random.Random(seed)):
        assert 0 <= a < b <= corpus[0][-1]
        assert b - a + d - c + 2 + (d > c) <= length
        assert is_random or c == d or b <= c < d <= corpus[0][-1]
        assert not is_random or objective == "next_sentence"


def test_the_worker_count_changes_nothing_and_the_shuffle_spans_the_corpus(tmp_path, monkeypatch):
    monkeypatch.setattr(sharded, "_RECORD_BLOCK", 20)
    monkeypatch.setattr(sharded, "_SENTENCE_BLOCK", 30)
    (tmp_path / "in").write_text("ada ada\nada\n\n" * 200 + "hana hana\nhana\n\n" * 200)
    flags = {"input_file": tmp_path / "in", "dupe_factor": 1, "masked_lm_prob": 0.01}
    records = make(tmp_path / "one", num_workers=1, **flags)
    assert make(tmp_path / "three", num_workers=3, **flags) == records
    assert make(tmp_path / "other", random_seed=1, **flags) != records
    is_late = [unmasked(record)[1] > 16 for record in records]
    assert 0.35 < np.mean(is_late[:100]) < 0.65
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "one", "other", "three"]


def test_finished_shards_are_not_made_again(tmp_path, monkeypatch):
    write, written = sharded._write_shard, []

    def dying(path, *arguments):
        written.append(path[-10])
        if len(written) == 3:
            (tmp_path / ".bert_tf-draft-0-cut-00002-of-00004").touch()  # As a kill would leave it.
            raise KeyboardInterrupt
        return write(path, *arguments)

    run("create_pretraining_data", output_file=tmp_path / "whole", num_shards=4, **FLAGS)
    monkeypatch.setattr(sharded, "_write_shard", dying)
    with pytest.raises(KeyboardInterrupt):
        run("create_pretraining_data", output_file=tmp_path / "cut", num_shards=4, **FLAGS)
    run("create_pretraining_data", output_file=tmp_path / "cut", num_shards=4, **FLAGS)
    assert written == list("01223")
    assert not list(tmp_path.glob(".*"))
    cut, whole = (
        [p.read_bytes() for p in sorted(tmp_path.glob(f"{n}-*"))] for n in ("cut", "whole")
    )
    assert cut == whole


@pytest.mark.parametrize(("segmenter", "space"), [("jieba", ""), ("spaces", " ")])
def test_chinese_words_are_masked_whole_and_keep_their_ids(
    tmp_path, micro_tokenizer, segmenter, space
):
    text = space.join(["我", "在", "北京", "，", "你", "在", "上海", "。"])
    (tmp_path / "in").write_text(f"{text}\n\n" * 20)
    flags = {
        "input_file": tmp_path / "in",
        "word_segmenter": segmenter,
        "sentence_objective": "none",
    }
    records = make(tmp_path / "out", do_whole_word_mask=True, **flags)
    assert {tuple(unmasked(record)[1:-1]) for record in records} == {
        tuple(micro_tokenizer.encode(text))
    }
    chosen = [set(masked(record)) for record in records]
    assert {3, 4} in chosen
    assert all(
        (3 in positions) == (4 in positions) and (8 in positions) == (9 in positions)
        for positions in chosen
    )
    assert np.flatnonzero(records[0]["continues_word"]).tolist() == [4, 9]


@pytest.mark.parametrize("text", ["ada\nboris\n" * 9, "ada\n\nboris\n\n" * 9])
def test_a_corpus_that_cannot_teach_next_sentences_is_warned_of(tmp_path, text, caplog):
    (tmp_path / "in").write_text(text)
    make(tmp_path / "out", input_file=tmp_path / "in")
    assert "meaningless" in caplog.text
    assert "--sentence_objective=none" in caplog.text


def test_no_input_is_refused(tmp_path):
    with pytest.raises(UserError, match="matches no file"):
        make(tmp_path / "out", input_file=f"{MICRO}/corpus.txt,{tmp_path}/*.txt")
    (tmp_path / "empty").write_text("\n \n")
    with pytest.raises(UserError, match="holds no text"):
        make(tmp_path / "out", input_file=tmp_path / "empty")


PARAGRAPHS = ["Dr. Ada paid $3.50 at R&D. She left!", "我在北京。你在上海！"]


@pytest.mark.parametrize(
    ("kind", "content"),
    [
        ("paragraphs", "{0}\n\n{1}\n"),
        ("paragraphs", "{0}\r\r{1}\r"),
        ("auto", '<doc id="1" title="A">\nA\n\n{0}\n\n</doc>\n<doc id="2">\nB\n\n{1}\n</doc>\n'),
        ("auto", '{{"text": {2}}}\n\n{{"id": 2, "Text": {3}}}\n'),
    ],
)
def test_real_corpora_become_sentences(tmp_path, kind, content):
    text = content.format(*PARAGRAPHS, *map(json.dumps, PARAGRAPHS))
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode()))
    found = read_corpus([str(tmp_path / "in.gz")], CorpusOptions(input_format=kind))
    assert (
        "|".join(found).rstrip("|") == "Dr. Ada paid $3.50 at R&D.|She left!||我在北京。|你在上海！"
    )
