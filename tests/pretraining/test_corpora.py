import collections
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert_tf
from bert_tf import UserError
from bert_tf.pretraining.corpus import overview
from bert_tf.pretraining.corpus.held_out import END, Part
from bert_tf.pretraining.corpus.options import CorpusOptions, InstanceOptions
from bert_tf.pretraining.corpus.pairs import pairs_of
from bert_tf.pretraining.corpus.reading import read_corpus
from tests.pretraining.test_generator import make, masked, read, unmasked
from tests.support import ROOT, run

FAULTS = ROOT / "tests/data/faults"
SINGLE = {"sentence_objective": "none", "dupe_factor": 1}


def test_lines_of_many_sentences_lose_nothing(tmp_path, micro_tokenizer, caplog):
    path = FAULTS / "paragraph_lines.txt"
    records = make(tmp_path / "out", input_file=path, **SINGLE)
    assert "60 sentences" in caplog.text
    kept = [token for record in records for token in unmasked(record)[1:-1]]
    assert sorted(kept) == sorted(micro_tokenizer.encode(path.read_text()))
    assert "cuts off" not in caplog.text

    records = make(tmp_path / "cut", input_file=path, original_order=True, **SINGLE)
    share = 1 - sum(len(unmasked(record)) - 2 for record in records) / len(kept)
    assert f"cuts off {share:.0%}" in caplog.text


@given(st.lists(st.integers(1, 90), min_size=1, max_size=9), st.integers(5, 40), st.integers())
def test_single_texts_hold_every_token_once(sentences, length, seed):
    edges = [sum(sentences[:count]) for count in range(len(sentences) + 1)]
    options = InstanceOptions(max_seq_length=length, sentence_objective="none", short_seq_prob=0.5)
    pairs = pairs_of([edges], 0, options, random.Random(seed))
    assert [at for pair in pairs for at in range(*pair[:2])] == list(range(edges[-1]))


def test_wikitext_has_a_document_for_each_title(tmp_path, caplog):
    make(tmp_path / "out", input_file=FAULTS / "wikitext_layout.txt")
    assert "2 documents, 16 sentences" in caplog.text


def test_a_learned_vocabulary_keeps_the_vowels_of_hindi(tmp_path):
    corpus, vocab_file = FAULTS / "hindi_corpus.txt", tmp_path / "vocab.txt"
    run("build_vocab", input_file=corpus, output_file=vocab_file, vocab_size=200)
    pieces = vocab_file.read_text().split()
    records = make(tmp_path / "out", input_file=corpus, vocab_file=vocab_file, **SINGLE)
    assert {"कुल", "कल", "मेरे"} <= {pieces[n] for record in records for n in unmasked(record)}

    config = bert_tf.BertConfig(200, 8, 1, 1, 8)
    config.write(str(tmp_path / "config.json"))
    files = {"bert_config_file": tmp_path / "config.json", "vocab_file": vocab_file}
    flags = {"input_file": tmp_path / "out", "do_train": True, "num_train_steps": 1}
    run("run_pretraining", output_dir=tmp_path / "run", **files, **flags)
    assert bert_tf.load_tokenizer(tmp_path / "run").encode("कुल") == [pieces.index("कुल")]


def test_long_records_get_their_share_of_masks(tmp_path, caplog):
    (tmp_path / "in").write_text("ada lifted the kettle .\n" * 2000)
    flags = {"input_file": tmp_path / "in", "max_seq_length": 512, "short_seq_prob": 0, **SINGLE}
    records = make(tmp_path / "out", max_predictions_per_seq=None, **flags)
    count = sum(len(masked(record)) for record in records)
    assert count / sum(len(unmasked(r)) for r in records) == pytest.approx(0.15, abs=0.002)
    assert "Only" not in caplog.text
    make(tmp_path / "few", max_predictions_per_seq=None, original_order=True, **flags)
    assert "Only 4.0% of the tokens are masked" in caplog.text
    assert "--max_predictions_per_seq=77" in caplog.text


@given(
    st.lists(st.lists(st.sampled_from(["a", "b", "c" * 6000]), max_size=4)), st.floats(0.01, 0.99)
)
def test_the_two_parts_divide_the_corpus_and_share_no_document(documents, fraction):
    stream = [sentence for document in documents for sentence in (*document, END)]
    parts = [list(Part(fraction, is_held_out).of(stream)) for is_held_out in (False, True)]
    counts = [collections.Counter(filter(None, s)) for s in (stream, parts[0] + parts[1])]
    assert counts[0] == counts[1]
    first, second = ({text.strip() for text in "\n".join(part).split("\n\n")} for part in parts)
    assert not {text for text in first & second if text and "c" not in text}


@pytest.mark.parametrize("mode", [{}, {"original_order": True}, {"beam_runner": "FnApiRunner"}])
def test_held_out_documents_are_in_no_training_record(tmp_path, mode):
    people = ["ada", "boris", "chen", "dana", "hana"]
    things = ["lantern", "basket", "ladder", "kettle", "violin", "compass"]
    documents = [f"{person} lifted the {thing}\n\n" for person in people for thing in things]
    (tmp_path / "in").write_text("".join(documents * 2))
    flags = {"input_file": tmp_path / "in", "sentence_objective": "none", "dupe_factor": 3}
    flags |= {"output_eval_file": tmp_path / "eval", "eval_fraction": 0.3, **mode}
    sides = make(tmp_path / "train", **flags), read(tmp_path / "eval")
    train, held_out = (collections.Counter(tuple(unmasked(r)) for r in side) for side in sides)
    assert (set(train.values()), set(held_out.values())) == ({6}, {2})
    assert len(train) + len(held_out) == len(train | held_out) == 30


def test_held_out_records_replace_no_input(tmp_path):
    (tmp_path / "in").write_text("ada\n")
    with pytest.raises(UserError, match="--output_eval_file would overwrite an input"):
        make(tmp_path / "out", input_file=tmp_path / "in", output_eval_file=tmp_path / "in")
    with pytest.raises(UserError, match="holds out none of the few documents"):
        make(tmp_path / "out", input_file=tmp_path / "in", output_eval_file=tmp_path / "eval")


def test_a_sample_gives_the_size_and_the_fraction_to_hold_out(tmp_path, monkeypatch):
    monkeypatch.setattr(overview, "_SAMPLE_CHARACTERS", 5000)
    (tmp_path / "in").write_text("".join(f"number {n:04} is here\n\n" for n in range(3000)))
    paths, options = [str(tmp_path / "in")], CorpusOptions()
    corpus = overview.look_at(paths, options)
    assert len(corpus.sample) < 300
    assert corpus.tokens == pytest.approx(3000 * 4 * 1.15)
    part = Part(corpus.fraction_for(99.5 * 4 * 1.15), is_held_out=True)
    assert sum(map(bool, read_corpus(paths, options, part=part))) == 100


def test_a_folder_is_all_its_visible_files(tmp_path):
    (tmp_path / "docs/2020").mkdir(parents=True)
    for name in ("a.txt", "2020/b.txt", ".DS_Store"):
        (tmp_path / "docs" / name).write_text("ada\n")
    assert len(make(tmp_path / "out", input_file=tmp_path / "docs", **SINGLE)) == 2
