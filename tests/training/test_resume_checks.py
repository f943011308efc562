"""A folder goes on only with the command that began it."""

import shutil

import pytest

from bert_tf import UserError
from bert_tf.checkpoints.locate import checkpoints_in, newest_checkpoint
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.training.history import History
from tests.support import MICRO, PRETRAINING, ROOT, assert_same_tensors, run, scores_in, tensors_in


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        (
            {"learning_rate": 1e-3, "seed": None},
            "learning_rate: 0.002, not 0.001; seed: 12345, not unset",
        ),
        ({"train_batch_size": 4}, "train_batch_size: 8, not 4"),
        ({"num_train_epochs": 10}, "steps: 180, not 90"),
        ({"warmup_proportion": 0.5}, "warmup_proportion: unset, not 0.5"),
        ({"adversarial": "fgm"}, "adversarial: unset, not fgm"),
        ({"precision": "bfloat16"}, "precision: float32, not bfloat16"),
        ({"teacher": "trained"}, "teacher: unset, not "),
    ],
)
def test_every_option_that_differs_is_listed(trained, colour_flags, change, difference):
    change = {name: trained if value == "trained" else value for name, value in change.items()}
    with pytest.raises(UserError, match=f"holds a run with other {difference}.* --overwrite"):
        run("run_classifier", output_dir=trained, **colour_flags | change)


def test_pretraining_keeps_its_options_and_records_but_may_take_more_steps(
    one_device, undropped, tmp_path
):
    folder = shutil.copytree(one_device, tmp_path / "run")
    flags = PRETRAINING | {"init_checkpoint": undropped, "output_dir": folder}
    others = {"input_file": MICRO / "records_wwm.tfrecord"}
    for change in (others, {"num_warmup_steps": 2}, {"dynamic_masking": True}):
        name = min(change).replace("input_file", "records")
        with pytest.raises(UserError, match=f"with other {name}: "):
            run("run_pretraining", **flags | change)
    run("run_pretraining", **flags | others | {"num_train_steps": 5, "save_checkpoints_steps": 7})
    assert tensors_in(folder)["global_step"] == 5


@pytest.mark.slow
def test_overwrite_starts_afresh_once_the_input_is_good(trained, colour_flags, tmp_path):
    folder = shutil.copytree(trained, tmp_path / "run")
    (folder / "mine.txt").write_text("kept")
    flags = colour_flags | {"num_train_epochs": 0.4, "learning_rate": 1e-3, "overwrite": True}
    for bad, message in (
        ({"max_seq_length": 99}, "64 pos"),
        ({"init_checkpoint": folder}, "destroy"),
    ):
        with pytest.raises(UserError, match=message):
            run("run_classifier", output_dir=folder, **flags | bad)
    assert_same_tensors(tensors_in(folder), tensors_in(trained))

    for output_dir in (folder, tmp_path / "new"):
        run("run_classifier", output_dir=output_dir, **flags)
    assert_same_tensors(tensors_in(folder), tensors_in(tmp_path / "new"))
    assert checkpoints_in(str(folder)) == [f"{folder}/model.ckpt-3"]
    assert History.read(str(folder)) == History.read(str(tmp_path / "new"))
    assert (folder / "mine.txt").read_text() == "kept"


def test_the_report_of_a_finished_run_of_version_1_credits_no_flags(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/data/release_1", tmp_path / "release"))
    flags = {"train_file": "single.tsv", "train_batch_size": 8, "learning_rate": 0.125}
    run("run_classifier", output_dir="single", **flags)
    assert "does not record its flags" in caplog.text
    assert "0.125" not in (tmp_path / "release/single/report.html").read_text().split("</style>")[1]


@pytest.mark.parametrize(
    "dies_at", [2, 4, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3))]
)
def test_the_best_step_survives_a_kill_at_any_write(colour_flags, tmp_path, monkeypatch, dies_at):
    """The last step is the best. It is saved, evaluated and saved again: four writes in all."""
    flags = colour_flags | {"num_train_epochs": 0.7, "eval_steps": 3, "best_metric": "loss"}
    flags |= {"output_dir": tmp_path, "dev_file": colour_flags["train_file"]}
    writes = []

    def dying(write):
        def written(*arguments):
            writes.extend(
                [write] * bool(writes or 6 in arguments or 6 in getattr(arguments[0], "losses", ()))
            )
            if len(writes) == dies_at:
                raise SystemExit
            write(*arguments)

        return written

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(History, "write", dying(History.write))
        patch.setattr(bundle, "list_steps", dying(bundle.list_steps))
        run("run_classifier", **flags)
    run("run_classifier", **flags)
    losses = {step: s["eval_loss"] for step, s in History.read(str(tmp_path)).scores.items()}
    assert list(losses) == [3, 6]
    assert losses[6] < losses[3]
    assert newest_checkpoint(str(tmp_path)) == f"{tmp_path}/model.ckpt-6"
    assert scores_in(tmp_path)["global_step"] == 6
