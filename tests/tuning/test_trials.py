import json
import os
import types
from unittest import mock

import pytest

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.commands import run_classifier
from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError
from bert_tf.readers.example import Example
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.training.history import History
from bert_tf.training.job import Job, Start, Trained
from bert_tf.training.loop import Diverged
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunFolder
from bert_tf.tuning import subruns
from tests.support import run, scores_in

pytest.importorskip("optuna")
from bert_tf.tuning import trials


def search(folder, count, killed_at=None, devices=None, **flags):
    """Training is replaced by a score that is best at a rate of 1e-4, and diverges above 3e-4."""
    flags |= {"output_dir": str(folder), "trials": count, "do_train": True}
    options = run_classifier.build_options(Flags(run_classifier.GROUPS, flags), ["train"])
    tried = []

    def train(rows, own, devices, start, watch):
        assert (set(rows), os.path.dirname(own.run.output_dir)) == ({"train", "dev"}, str(folder))
        tried.append(rate := own.training.train.learning_rate)
        if len(tried) == killed_at:
            raise KeyboardInterrupt
        if rate > 3e-4:
            raise Diverged("")
        scores = {"eval_accuracy": min(rate / 1e-4, 1e-4 / rate)}
        for epochs in range(1, 5):
            watch(History({}, dict.fromkeys(range(epochs), scores)))
        return Trained(types.SimpleNamespace(scores=lambda found: found), 1, scores)

    splits = dict.fromkeys(("train", "dev", "test"), EncodedSplit([Example("a")], {}, None))
    opened = Run(
        RunFolder(str(folder)), None, False, Metadata(), History(), 0, options.run.overwrite
    )
    job = Job(
        options, devices or Devices(), Start(options.model), opened, Classification("ab"), splits
    )
    with mock.patch.object(subruns, "train", train):
        best = trials.search(job)
    return best.training.train.learning_rate, tried


def records_in(folder):
    return json.loads((folder / "trials.json").read_text())["trials"]


def test_a_search_prunes_keeps_the_best_and_resumes_as_if_never_killed(tmp_path):
    best, tried = search(tmp_path / "whole", 20)
    assert tried[0] == 5e-5
    assert best == max(tried, key=lambda rate: min(rate / 1e-4, 1e-4 / rate))
    assert best == pytest.approx(1e-4, rel=0.25)
    assert any(
        r["score"] is None and 0 < len(r["curve"]) < 4 for r in records_in(tmp_path / "whole")
    )

    with pytest.raises(KeyboardInterrupt):
        search(tmp_path / "killed", 20, killed_at=7)
    assert search(tmp_path / "killed", 20) == (best, tried[6:])


def test_other_settings_need_overwrite(tmp_path):
    search(tmp_path, 2)
    with pytest.raises(UserError, match="with other seed"):
        search(tmp_path, 3, seed=2)
    assert len(search(tmp_path, 1, seed=2, overwrite=True)[1]) == len(records_in(tmp_path)) == 1


def test_only_a_process_that_writes_keeps_records(tmp_path):
    assert len(search(tmp_path, 2, devices=Devices(dry_run_replicas=8))[1]) == 2
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_folder_gets_the_model_of_the_best_trial(colour_flags, tmp_path, caplog):
    flags = colour_flags | {"output_dir": tmp_path, "num_train_epochs": 1, "trials": 2}
    run("run_classifier", **flags)
    best = max(records_in(tmp_path), key=lambda record: record["score"])
    assert scores_in(tmp_path)["eval_accuracy"] == pytest.approx(best["score"])
    assert (
        Metadata.read(str(tmp_path)).run.options["learning_rate"] == best["flags"]["learning_rate"]
    )
    assert not list(tmp_path.glob("trial-*"))
    run("run_classifier", **flags)
    assert "nothing is left to train" in caplog.text
