"""Each check, on the facts of a run with its fault. test_advice.py makes such runs."""

import dataclasses
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.commands import flags, run_classifier
from bert_tf.model.config import BertConfig
from bert_tf.reports import noise
from bert_tf.reports.baselines import MODEL, Contender, Standings
from bert_tf.reports.diagnosis import diagnose
from bert_tf.reports.facts import Facts, Scored, TrainingFacts
from bert_tf.reports.page import next_command
from bert_tf.tasks.encoding import Sizes
from bert_tf.tasks.review import Confusion, Review, RowScores, readable
from bert_tf.training.history import History


def curve(*scores, first=1):
    return History({}, {n: {"eval_accuracy": v} for n, v in enumerate(scores, first)})


def scored(accuracy):
    return Scored("", "", {"accuracy": accuracy}, "400 rows", 400)


def beside(rival):
    """The model has 360 of 400 rows right."""
    own, other = (RowScores("", np.arange(400) < n) for n in (360, rival))
    own, other = (rows._replace(values=rows.values.astype(float)) for rows in (own, other))
    both = {MODEL: own, "TF-IDF": other}
    contenders = {
        n: Contender(noise.estimate(r), {}, noise.difference(own, r)) for n, r in both.items()
    }
    return Standings("accuracy", 400, contenders)


def sizes(length=20, unknown=0.01):
    return {"train": Sizes(np.full(5000, length), unknown), "dev": Sizes(np.full(400, 20), 0)}


FLAGS = {"init_checkpoint": "uncased_L-12_H-768_A-12", "train_file": __file__, "dev_file": __file__}
SOUND = Facts(
    flags.Flags(run_classifier.GROUPS, FLAGS | {"export_dir": "served"}).command_line(
        "run_classifier"
    ),
    curve(0.8, 0.91, 0.9),
    3,
    dev=scored(0.9),
    config=BertConfig(100),
    settings={"max_seq_length": 64, "truncation": "head", "label_type": "single"},
    metric="accuracy",
    counts={"train": 5000, "dev": 400},
    sizes=sizes(),
    max_input_length=64,
    learned_dev_rows=1,
    review=Review(
        [], {"a": [1, 1, 1, 380], "b": [1, 0.8, 1, 20]}, only_answer="", confidence=(0.93, 0.9)
    ),
    training=TrainingFacts(3e-5, 3, {"a": 4800, "b": 200}, scored(0.97)),
    standings=beside(300),
)
UNFIT = {"sample": scored(0.6), "dev": scored(0.58), "history": curve(0.5, 0.55, 0.58)}
PRICES = {"only_answer": "about 9", "points": np.array([[1e5, 9], [3e5, 9]]), "class_counts": {}}
FAULTS = {
    "shared": ({"learned_dev_rows": 40}, "Dev rows are also in train", {"dev_fraction": 0.1}),
    "unknown": ({"sizes": sizes(unknown=0.3)}, "Many unknown tokens", {"recipe": "auto"}),
    "cut": ({"sizes": sizes(100)}, "Much text is cut", {"max_seq_length": "112"}),
    "long": ({"sizes": sizes(900)}, "Much text is cut", {"truncation": "sliding"}),
    "skewed": ({"only_answer": "a"}, "The model always gives one answer", {"resample": "over"}),
    "prices": (PRICES, "The model always gives one answer", {"scale_labels": True}),
    "slow": (UNFIT | {"learning_rate": 1e-6}, "Underfitting", {"learning_rate": 3e-5}),
    "fast": (UNFIT | {"learning_rate": 1e-3}, "Underfitting", {"learning_rate": 3e-5}),
    "short": (UNFIT, "Underfitting", {"num_train_epochs": 6}),
    "fallen": ({"history": curve(0.8, 0.97, 0.9)}, "Overfitting", {"best_metric": "accuracy"}),
    "harmed": (
        {"history": curve(0.97, 0.8, 0.8, 0.9, first=0)},
        "Training made the model worse",
        {"learning_rate": 7.5e-6},
    ),
    "rare": ({"classes": {"b": [1, 0.1, 1, 20]}}, "Rare classes are missed", {"resample": "over"}),
    "beaten": ({"standings": beside(390)}, "BERT did not help", {"init_checkpoint": None}),
    "level": ({"standings": beside(358)}, "BERT may not have helped", {"folds": 5}),
    "sure": ({"confidence": (0.99, 0.7)}, "The probabilities are too high", {"calibrate": True}),
}


def changed(change):
    def own(names):
        return {name: value for name, value in change.items() if name in names}

    parts = {n: (p := getattr(SOUND, n))._replace(**own(p._fields)) for n in ("review", "training")}
    return dataclasses.replace(SOUND, **parts, **own(Facts.__dataclass_fields__))


def typed(command):
    assert command.startswith("bert-tf run_classifier ")
    return flags.parse(run_classifier.GROUPS, shlex.split(command)[2:]).typed


def test_a_sound_run_passes_every_check():
    findings, passed, unchecked = diagnose(SOUND)
    assert (findings, len(passed), unchecked) == ([], 9, [])


@pytest.mark.parametrize(("change", "title", "wanted"), FAULTS.values(), ids=FAULTS)
def test_each_fault_alone_is_named_with_a_whole_command(change, title, wanted):
    (finding,) = diagnose(facts := changed(change)).findings
    assert finding.title == title
    found = typed(next_command(facts, finding, "my run-2"))
    wanted |= {"train_file": __file__, "output_dir": "my run-2", "export_dir": None}
    assert {name: found.get(name) for name in wanted} == wanted


@given(st.lists(st.sampled_from(list(FAULTS)), min_size=1, max_size=8))
def test_any_faults_together_give_few_findings_that_agree(names):
    findings, passed, _ = diagnose(changed({k: v for n in names for k, v in FAULTS[n][0].items()}))
    titles = {finding.title for finding in findings}
    assert 1 <= len(findings) <= 3
    assert not {"Underfitting", "Overfitting"} <= titles
    assert not {title.lower() for title in titles} & set(passed)


def test_rows_learned_by_heart_are_not_underfitting():
    assert not diagnose(changed(UNFIT | {"sample": scored(0.84)})).findings


def test_an_evaluation_does_not_vouch_for_the_training():
    alone = dataclasses.replace(SOUND, training=None, history=History(), standings=None)
    assert {"underfitting", "missed rare classes"} < {*diagnose(alone).unchecked}


def test_a_command_that_cannot_be_repeated_gives_only_its_changes():
    facts = changed({"sizes": sizes(100), "can_repeat": False})
    assert next_command(facts, diagnose(facts).findings[0], "run-2") == "--max_seq_length=112"


def test_numbers_are_readable():
    values = (0, 0.7312, -1995.44, 1_250_000.4, 0.000123456)
    assert list(map(readable, values)) == ["0", "0.731", "-1995.4", "1,250,000", "0.000123"]


def test_a_root_cause_silences_what_follows_from_it():
    unfit = {"dev": scored(0.58), "history": curve(0.5, 0.55, 0.58), "standings": beside(399)}
    facts = dataclasses.replace(
        SOUND, **unfit, training=SOUND.training._replace(sample=scored(0.6))
    )
    assert [one.title for one in diagnose(facts).findings] == ["Underfitting"]
    diagnosis = diagnose(dataclasses.replace(facts, sizes=sizes(100, unknown=0.3)))
    assert [one.title for one in diagnosis.findings] == ["Many unknown tokens"]
    assert "probabilities that are too high" not in diagnosis.passed


def test_many_wrong_labels_are_a_finding_that_names_the_thresholds():
    counts = Confusion(["a", "b"], [], np.array([[80, 5, 20], [10, 5, 300]]), "")
    facts = dataclasses.replace(
        SOUND,
        settings={**SOUND.settings, "label_type": "multi", "thresholds": [0.4, 0.02]},
        review=SOUND.review._replace(confusion=counts),
    )
    (finding,) = diagnose(facts).findings
    assert finding.evidence.startswith("The model gives 320 wrong labels, and 90 right ones.")
    assert "down to 0.020" in finding.evidence
