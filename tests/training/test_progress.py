import io
import json
import math
import re
import types

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bert_tf import UserError, progress
from bert_tf.checkpoints.locate import checkpoints_in
from bert_tf.errors import Interrupted
from bert_tf.runtime.peak import peak_of
from bert_tf.training import loop
from bert_tf.training.budget import Budget, seconds_in
from bert_tf.training.trainer import Trainer
from tests.support import PRETRAINING, run, signal_at


def scalars_in(folder):
    found = {}
    for path in sorted(folder.glob("events.*")):
        for event in tf.compat.v1.train.summary_iterator(str(path)):
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = float(tf.make_ndarray(value.tensor))
    return found


def steps_kept(folder):
    return [int(prefix.rpartition("-")[2]) for prefix in checkpoints_in(str(folder))]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90s", 90), ("30m", 1800), ("1h30m", 5400), ("1,5 Hours", 5400), ("2 days", 172_800)],
)
def test_lengths_of_time(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize("text", ["30", "0m", "-5m", "1:30", "5ms", "3 months"])
def test_an_ambiguous_length_of_time_is_refused(text):
    with pytest.raises(UserError, match="no length of time"):
        seconds_in(text)


@given(st.floats(0.05, 2), st.floats(0.05, 2), st.sampled_from([1, 1000]))
def test_a_budget_ends_on_time_when_the_pace_changes(early, late, steps_per_call):
    budget = Budget(600, 0)
    budget.spend(20, 1)  # It compiles.
    longest = 0
    while budget.steps_left() >= 0.5:
        steps = min(steps_per_call, budget.most_steps_in_a_call, budget.steps_left() + 0.5) // 1
        seconds = steps * (early if budget.spent < 200 else late)
        longest = max(longest, seconds)
        budget.spend(seconds, steps)
    assert 598 < budget.spent < 600 + longest


@given(st.floats(0.001, 10))
def test_a_call_takes_seconds_however_many_steps_it_may_have(pace):
    budget = Budget(math.inf, 0)
    budget.spend(60, 1)  # It compiles.
    for _ in range(20):
        steps = budget.most_steps_in_a_call
        assert steps == 1 or steps * pace <= 3.001
        budget.spend(steps * pace, steps)
    assert steps * pace > 1.4


def test_a_budget_is_not_spent_on_evaluating():
    budget = Budget(100, 0)
    evaluations = 0
    while budget.steps_left():
        if budget.spend(1, 1) and budget.allows_evaluation:
            evaluations += 1
            budget.spent_evaluating += 3
            budget.spend(3, 0)
    assert evaluations == 2


def test_the_schedule_ends_with_the_budget_also_after_a_stop(
    pretrained, tmp_path, monkeypatch, caplog
):
    clock = types.SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    rates = []

    def a_second_each(self, steps, train=Trainer.train):
        tally = train(self, steps)
        clock.now += steps
        rates.append(tally.rate)
        return tally

    signal_at(monkeypatch, {6: 15})
    monkeypatch.setattr(Trainer, "train", lambda *a, t=Trainer.train: a_second_each(*a, t))
    monkeypatch.setattr(loop, "time", clock)
    flags = PRETRAINING | {"num_train_steps": None, "time_budget": "20s", "decay_proportion": 0.5}
    flags |= {"init_checkpoint": pretrained, "output_dir": tmp_path}
    with pytest.raises(Interrupted):
        run("run_pretraining", **flags)
    run("run_pretraining", **flags)
    assert rates == pytest.approx([0] + [1e-3] * 9 + [n * 1e-4 for n in range(10, 0, -1)], rel=1e-4)
    assert steps_kept(tmp_path) == [12, 14, 16, 18, 20]
    run("run_pretraining", **flags)
    assert "raise --time_budget" in caplog.text
    assert len(rates) == 20


def test_a_run_says_how_it_goes_and_keeps_what_it_was_asked_to(pretrained, tmp_path, caplog):
    flags = PRETRAINING | {"init_checkpoint": pretrained, "output_dir": tmp_path}
    flags |= {"num_train_steps": 10, "save_checkpoints_steps": 2}
    run("run_pretraining", keep_checkpoint_max=2, milestone_steps=3, profile_steps="4,5", **flags)
    assert steps_kept(tmp_path) == [3, 6, 9, 10]
    (trace,) = tmp_path.glob("profile/plugins/profile/*/*.xplane.pb")
    assert b"MatMul" in trace.read_bytes()

    last = {name: values[10] for name, values in scalars_in(tmp_path).items()}
    parts = last["losses/masked_lm"] + last["losses/next_sentence"]
    assert last["loss"] == pytest.approx(parts)
    history = json.loads((tmp_path / "history.json").read_text())["losses"]
    assert last["loss"] == pytest.approx(sum(history.values()) / 10)
    assert last["passes"] == pytest.approx(10 * 16 / 195, rel=0.02)
    assert 0 < last["share_waiting_for_input"] < 1
    assert min(last[name] for name in ("gradient_norm", "tokens_per_second", "share_of_peak")) > 0
    assert re.search(
        r"Step 10: training loss [\d.]+ \(masked_lm .* 0.82 passes over the data", caplog.text
    )

    run("run_pretraining", **flags | {"num_train_steps": 14})
    assert steps_kept(tmp_path) == [3, 6, 9, 12, 14]


def test_fine_tuning_says_the_same(trained):
    last = {name: values[max(values)] for name, values in scalars_in(trained).items()}
    assert last["passes"] == pytest.approx(20)
    assert last["losses/label"] == last["loss"]
    assert last["tokens_per_second"] > 0


@pytest.mark.parametrize(
    ("name", "peak"),
    [
        ("TPU v5 lite", 197),
        ("TPU v5", 459),
        ("v5litepod-8", 197),
        ("NVIDIA L4", 121),
        ("NVIDIA L40S", 362),
        ("Tesla V100-SXM2-16GB", 125),
        ("NVIDIA RTX A1000", None),
        (None, None),
    ],
)
def test_the_peak_of_a_chip(name, peak):
    devices = types.SimpleNamespace(
        has_accelerator=True, chip_name=name, replicas=8, dry_run_chip=None
    )
    assert peak_of(devices) == (peak and peak * 8e12)


def test_without_a_terminal_there_are_plain_lines_with_times(monkeypatch):
    monkeypatch.setattr("sys.stderr", log := io.StringIO())
    with progress.bar("Training", 2000, "steps") as bar:
        bar.update(2000)
    progress.say("Done.")
    lines = [
        re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d (.*)", s)[1]
        for s in log.getvalue().splitlines()
    ]
    assert lines[-2].startswith("Training: 2,000 of 2,000 steps in ")
    assert lines[-1] == "Done."
