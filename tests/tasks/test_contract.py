"""What every task owes: it learns, resumes, evaluates, predicts, reports, and exports."""

import json
import signal

import pytest

import bert_tf
from bert_tf.errors import Interrupted
from bert_tf.tasks.table import TRAINABLE, scoring_of
from tests.support import (
    assert_same_answers,
    assert_same_tensors,
    run,
    scores_in,
    signal_at,
    tensors_in,
    without_key_biases,
)

COLOURS, THINGS = ("red", "old", "shiny"), ("kettle", "ladder")
FILLER = "Ada lifted the basket at the market. "
PLACES = {  # Where the clue lies, so that the plain cut at 16 pieces loses it.
    "head": "{}",
    "tail": FILLER * 3 + "{}",
    "head_tail": FILLER * 3 + "{}",
    "sliding": FILLER * 2 + "{} " + FILLER * 2,
}
LABELS = {
    "single": lambda colour, thing: colour,
    "multi": lambda colour, thing: f"{colour}, {thing}",
    "hierarchical": lambda colour, thing: f"{colour}/{thing}",
    "regression": lambda colour, thing: str(COLOURS.index(colour)),
}
# Most windows lack the clue, and in small batches their noise can drown it.
SLIDING = {"truncation": "sliding", "train_batch_size": 32, "num_train_epochs": 100}
SLIDING |= {"learning_rate": 2e-3, "adam_bias_correction": True}
CLASSIFIERS = {
    "multi": {
        "label_type": "multi",
        "pooling": "mean",
        "truncation": "tail",
        "tune_thresholds": True,
    },
    "hierarchical": {
        "label_type": "hierarchical",
        "pooling": "attention",
        "truncation": "head_tail",
    },
    "regression": {"label_type": "regression", "pooling": "max", "scale_labels": True},
    "sliding_mean": SLIDING,
    "sliding_max": SLIDING | {"window_merge": "max"},
    "prompt": {"prompt": "{text} the [MASK].", "label_words": "old=old,red=北京,shiny=shiny"},
}
TEXTS = [
    "",
    "Ada lifted the red kettle.",
    FILLER * 40 + '😀 "Émile"\\ lifted\nthe old ladder',
    "我在北京",
]
# Each other task has a command run_NAME, and a fixture NAME_flags.
OTHERS = {"tagging": "tagger", "answering": "squad"}
NAMES = (*CLASSIFIERS, *OTHERS.values())
MOSTLY_SLOW = [pytest.param(n, marks=[] if n == "multi" else pytest.mark.slow) for n in NAMES]


@pytest.fixture
def job(request, pretrained, tmp_path):
    if request.param not in CLASSIFIERS:
        return f"run_{request.param}", request.getfixturevalue(f"{request.param}_flags")
    flags = CLASSIFIERS[request.param]
    place, label = (
        PLACES[flags.get("truncation", "head")],
        LABELS[flags.get("label_type", "single")],
    )
    rows = [f"{place.format(f'the {c} {t}')}\t{label(c, t)}\n" for c in COLOURS for t in THINGS]
    (path := tmp_path / "rows.tsv").write_text("text\tlabel\n" + "".join(rows * 4))
    # Other texts with the same tokens, since thresholds are never tuned on training rows.
    (dev := tmp_path / "dev.tsv").write_text(
        "text\tlabel\n" + "".join(f"\u200b{r}" for r in rows * 4)
    )
    usual = {"max_seq_length": 16, "train_batch_size": 8, "learning_rate": 3e-3, "eval_steps": 999}
    files = {"init_checkpoint": pretrained, "train_file": path, "dev_file": dev}
    return "run_classifier", files | usual | {"num_train_epochs": 50} | flags


def test_no_task_is_left_out():
    """test_own_head.py and test_embedder.py go the same way with the tasks that differ."""
    assert set(TRAINABLE) == {"classification", "own_classification", "embedding", *OTHERS}


@pytest.mark.parametrize("job", MOSTLY_SLOW, indirect=True)
def test_it_learns_resumes_reloads_and_exports(job, tmp_path, monkeypatch):
    command, flags = job
    with monkeypatch.context() as patch:
        signal_at(patch, {2: signal.SIGTERM})
        with pytest.raises(Interrupted, match="step 3"):
            run(command, output_dir=tmp_path / "run", **flags)
    assert tensors_in(tmp_path / "run")["global_step"] == 3
    run(command, output_dir=tmp_path / "run", export_dir=tmp_path / "served", **flags)
    predictor, scores = bert_tf.load(tmp_path / "run"), scores_in(tmp_path / "run")
    assert {name for name in scores if name.startswith("eval_")} == {
        f"eval_{name}" for name in (*scoring_of(predictor.task).metrics, "loss")
    }
    assert scores[f"eval_{scoring_of(predictor.task).metrics[0]}"] > 0.97
    assert f"bert-tf {command} " in (tmp_path / "run/report.html").read_text()
    stored = json.loads((tmp_path / "run/bert_tf.json").read_text())["task"]
    assert all(stored[name] == flags[name] for name in set(flags) & set(stored) - {"prompt"})

    asked = {name: flags[name] for name in ("dev_file", "predict_file") if name in flags}
    asked |= {"test_file": flags["dev_file"]} if "dev_file" in flags else {}
    run(command, init_checkpoint=tmp_path / "run", output_dir=tmp_path / "again", **asked)
    assert scores_in(tmp_path / "again") == pytest.approx(scores, abs=1e-6)
    assert list((tmp_path / "again").glob("predictions.*"))

    run("export", model_dir=tmp_path / "run", export_dir=tmp_path / "onnx", format="onnx")
    texts = (["Who?"] * len(TEXTS), TEXTS) if predictor.task.takes_pairs else (TEXTS,)
    expected = predictor.predict(*texts)
    for export in ("served", "onnx"):
        assert_same_answers(bert_tf.load(tmp_path / export).predict(*texts), expected)
    for text, answer in zip(TEXTS, expected, strict=True):
        for span in answer.get("entities", [answer] * ("answer" in answer)):
            assert text[span["start"] : span["end"]] == span.get("text", span.get("answer"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "job",
    [
        *("multi", "prompt", "tagger"),
        *(
            pytest.param(name, marks=pytest.mark.large)
            for name in ("hierarchical", "regression", "sliding_max", "squad")
        ),
    ],
    indirect=True,
)
def test_the_recipes_give_one_devices_update_under_xla_on_two_replicas(job, tmp_path):
    command, flags = job
    flags = flags | {"num_train_epochs": 1, "learning_rate": 1e-3, "encoder_dropout": 0}
    flags |= {"head_dropout": None if command == "run_squad" else 0, "warmup_proportion": 0}
    run(command, output_dir=tmp_path / "teacher", **flags | {"seed": 2})
    flags |= {"teacher": tmp_path / "teacher", "adversarial": "fgm", "layer_lr_decay": 0.5}
    flags |= {"adversarial": "pgd", "adversarial_steps": 2} if "prompt" in flags else {}
    flags |= {"freeze_layers": 0, "gradual_unfreezing": True}
    if command == "run_classifier" and flags.get("label_type") != "regression":
        flags |= {"class_weights": "balanced", "focal_gamma": 2, "resample": "over"}
    run(command, output_dir=tmp_path / "one", **flags)
    run(command, output_dir=tmp_path / "two", num_cpu_devices=2, xla=True, **flags)
    two, one = (without_key_biases(tensors_in(tmp_path / name)) for name in ("two", "one"))
    assert_same_tensors(two, one, 1e-5)
    assert scores_in(tmp_path / "two") == pytest.approx(scores_in(tmp_path / "one"), abs=1e-4)
