import json
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bert_tf
from bert_tf.commands import main
from bert_tf.model.names import encoder_weights
from bert_tf.pretraining import auto, head_start
from bert_tf.pretraining.frequencies import TokenSample, sample_tokens
from bert_tf.pretraining.options import SIZES
from bert_tf.pretraining.survey import MarkerIds, survey
from tests.pretraining.test_generator import MASK, masked, read, unmasked
from tests.support import MICRO, assert_same_tensors, run, scores_in, tensors_in

RECORDS = MICRO / "records.tfrecord"
NEW = {  # As in Google's commands, there is no vocabulary.
    "input_file": RECORDS,
    "bert_config_file": MICRO / "bert_config.json",
    "do_train": True,
    "recipe": "auto",
}


def test_each_head_starts_on_a_neighbour():
    config = auto.config_of("mini", 500)
    encoder = bert_tf.Encoder(config)
    random = np.random.default_rng(0)
    sample = TokenSample(random.integers(500, size=20_000), np.zeros(500))
    head_start.apply(encoder_weights(encoder), config, sample, 1)
    first = np.asarray(
        encoder({"input_ids": sample.tokens[None, :512]}, all_layers=True)["attentions"][0]
    )
    offsets = first[0].argmax(axis=2) - np.arange(512)
    assert [set(head[2:-2]) for head in offsets] == [{-1}, {1}, {-2}, {2}]
    assert first.max(axis=3).mean() > 0.5


def test_tokens_with_the_same_neighbours_start_alike():
    random = np.random.default_rng(0)
    tokens = (random.integers(10, size=(3000, 3)) + [0, 10, 20]).ravel()  # noqa: RUF005
    vectors = head_start.word_vectors(TokenSample(tokens, np.zeros(32)), 8, random)
    np.testing.assert_allclose(np.mean(vectors[:30] ** 2, axis=1), 1)
    nearest = np.argsort(-vectors[:30] @ vectors[:30].T)[:, 1]
    np.testing.assert_array_equal(nearest // 10, np.arange(30) // 10)
    assert np.abs(vectors[30:]).min() > 0


def test_records_show_their_markers_and_their_whole_words(micro_tokenizer):
    vocabulary = micro_tokenizer.vocabulary
    assert survey([str(RECORDS)], 99).markers == MarkerIds.of(vocabulary)
    paths = [str(RECORDS), str(MICRO / "records_wwm.tfrecord")]
    assert [survey([p], 99, False, vocabulary).has_whole_words for p in paths] == [False, True]


def test_the_unigram_loss_is_that_of_the_training_tokens_at_the_gaps(pretrained, tmp_path):
    records = read(RECORDS)
    tokens = [token for record in records for token in unmasked(record)]
    assert sample_tokens(survey([str(RECORDS)], 99), 99).tokens.tolist() == tokens
    counts = np.bincount([token for token in tokens if token not in (3, 4)], minlength=99) + 0.5
    held_out = MICRO / "records_wwm.tfrecord"
    hidden = [
        true
        for record in read(held_out)
        for position, true in masked(record).items()
        if record["input_ids"][position] == MASK
    ]
    files = {"input_file": RECORDS, "eval_file": held_out, "output_dir": tmp_path}
    run("run_pretraining", init_checkpoint=pretrained, do_eval=True, **files)
    expected = -np.log(counts[hidden] / counts.sum()).mean()
    assert scores_in(tmp_path)["unigram_loss"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_the_recipe_prints_its_flags_and_keeps_them_when_the_run_is_extended(tmp_path, caplog):
    first, second = tmp_path / "a", tmp_path / "b"
    run("run_pretraining", output_dir=first, num_train_steps=10, weight_decay=0.05, **NEW)
    (line,) = (m.split("\n")[1] for m in caplog.messages if m.startswith("The auto recipe chose"))
    assert "--recipe" not in line
    assert {"--optimizer=muon", "--head_start", "--weight_decay=0.05"} <= set(line.split())
    main.execute("run_pretraining", shlex.split(line.replace(str(first), str(second)))[2:])
    assert_same_tensors(tensors_in(second), tensors_in(first))

    def stored():
        return json.loads((first / "bert_tf.json").read_text())["run"]["options"]

    before = stored()
    run("run_pretraining", output_dir=first, num_train_steps=30, **NEW)
    assert stored() == before | {"steps": 30}


@given(
    st.sampled_from(list(SIZES)),
    st.sampled_from([16, 128, 512]),
    st.sampled_from([1, 3, 8, 256]),
    st.sampled_from([{"num_train_steps": 1}, {"num_train_steps": 10**6}, {"time_budget": "3d"}]),
    st.sampled_from([{}, {"gradient_accumulation_steps": 3}, {"learning_rate": 5e-5}]),
    st.booleans(),
)
def test_the_chosen_batch_divides_and_typed_flags_win(size, length, replicas, dial, typed, is_new):
    config = auto.config_of(size, 30_000)
    situation = auto.Situation(config, is_new, length, length / 2, 1e9, replicas > 1, replicas)
    flags = auto.flags_for(dial | typed, situation)
    assert flags.items() >= (dial | typed).items()
    assert flags["train_batch_size"] % (replicas * flags["gradient_accumulation_steps"]) == 0
    assert flags["head_start"] == is_new
    assert flags["num_warmup_steps"] < dial.get("num_train_steps", 10**9)


@given(st.sampled_from(list(SIZES)), st.floats(3, 11))
def test_the_default_budget_is_never_refused(size, exponent):
    situation = auto.Situation(auto.config_of(size, 8000), True, 128, 100, 10**exponent, False, 1)
    assert auto.passes({"time_budget": auto.default_budget(situation)}, situation) < 30


def test_a_short_run_adapts_at_a_rate_that_its_warm_up_allows():
    situation = auto.Situation(auto.config_of("tiny", 8000), False, 128, 100, 1e6, False, 1)
    flags = [auto.flags_for({"num_train_steps": steps}, situation) for steps in (20, 250, 5000)]
    assert [one["learning_rate"] for one in flags] == [8e-5, 1e-3, 1e-3]
