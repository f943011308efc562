import numpy as np
import pytest

from bert_tf.outputs import Folder
from bert_tf.reports import page
from bert_tf.reports.facts import Facts, Gap, PretrainingFacts
from bert_tf.reports.gain import Gain
from bert_tf.reports.pretraining_diagnosis import diagnose
from bert_tf.tasks.review import RowScores
from bert_tf.training.command_line import CommandLine
from bert_tf.training.history import History
from tests.support import MICRO, MICRO_FILES, PRETRAINING, TINY, run, scores_in


def facts_of(curve, gaps=(), **scores):
    step = max(curve)
    scores |= {"mask_token_loss": curve[step], "unigram_loss": 6.7}
    facts = PretrainingFacts(False, False, 4e-4, 12.0, scores, curve, gaps)
    return Facts(CommandLine(), History(), step, pretraining=facts)


@pytest.mark.parametrize(
    ("curve", "general", "expected"),
    [
        ({0: 9, 100: 5, 200: 4}, 3.2, []),
        ({0: 9, 100: 6.6, 200: 6.56}, 3.2, [("The model knows", {"recipe": "auto"})]),
        ({0: 9, 100: 4, 200: 4.4}, 3.2, [("Overfitting", {"num_train_steps": 100})]),
        ({0: 3, 100: 4, 200: 3.5}, 3.2, [("Training made", {"learning_rate": 1e-4})]),
        ({0: 5, 100: 4, 200: 3.5}, 4.5, [("The model is forgetting", {"learning_rate": 1e-4})]),
    ],
)
def test_each_fault_is_found_and_no_other(curve, general, expected):
    facts = facts_of(curve, before_general_text_loss=3.0, general_text_loss=general)
    found = diagnose(facts, facts.pretraining)
    for finding, (title, changes) in zip(found.findings, expected, strict=True):
        assert finding.title.startswith(title)
        assert finding.changes.items() >= changes.items()
    assert (len(found.passed), found.unchecked) == (3 - len(expected), [])


def test_a_run_that_learned_nothing_says_so(tmp_path, caplog):
    flags = PRETRAINING | MICRO_FILES | {"eval_file": MICRO / "records_wwm.tfrecord"}
    run("run_pretraining", output_dir=tmp_path, **flags)
    assert "finds: The model knows little more than word frequencies." in caplog.text


@pytest.mark.slow
def test_a_run_that_forgets_says_so(tmp_path, caplog):
    flags = {"num_train_steps": 15, "learning_rate": 5e-3, "train_batch_size": 8}
    run(
        "pretrain",
        input_file=MICRO / "corpus.txt",
        init_checkpoint=TINY,
        output_dir=tmp_path,
        **flags,
    )
    assert 2.5 < scores_in(tmp_path)["before_general_text_loss"] < 3.5
    assert "The model is forgetting general text." in caplog.text


def test_gaps_are_shown_as_text(tmp_path):
    gap = Gap("<script>a", "b", "<b>", "the", "kettle")
    page.write(Folder(str(tmp_path)), facts_of({0: 9, 100: 4}, [gap]))
    html = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;a <strong>____</strong> b" in html
    assert "<b>" not in html


def simulated_gain(random, change, seed_noise):
    difficulty = random.uniform(size=300)
    sides = []
    for level in (0.7, 0.7 + change):
        own = difficulty + random.normal(0, 0.1, 300)  # Each model suits some rows better.
        levels = random.normal(level, seed_noise, 3)
        sides.append([RowScores("accuracy", (own < one).astype(float)) for one in levels])
    return Gain.of(*sides)


@pytest.mark.parametrize("seed_noise", [0, 0.05])
def test_luck_is_seldom_called_a_gain(seed_noise):
    random = np.random.default_rng(0)
    verdicts = [simulated_gain(random, 0, seed_noise).verdict for _ in range(300)]
    assert np.mean(["no difference" not in verdict for verdict in verdicts]) < 0.07


def test_a_real_change_is_named():
    random = np.random.default_rng(0)
    assert "helped" in simulated_gain(random, 0.15, 0.01).verdict
    worse = simulated_gain(random, -0.15, 0.01)
    assert "hurt" in worse.verdict
    assert "helped" in worse._replace(is_error=True).verdict
