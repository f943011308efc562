"""A task is its parts and one row of the table. This one, which counts kettles, needs no more."""

import dataclasses
import pkgutil

import numpy as np
import pytest
from keras import ops

import bert_tf
from bert_tf import Example, UserError
from bert_tf.commands import fine_tuning
from bert_tf.commands.flags import Flags
from bert_tf.model.heads import ClassifierHead
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import read_split
from bert_tf.runtime.devices import connect
from bert_tf.tasks import table
from bert_tf.tasks.learning import Learning
from bert_tf.tasks.reading import Reading
from bert_tf.tasks.review import Review, mistakes
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.task import AnswerTable, Task
from bert_tf.text.windows import cut, join
from bert_tf.training.train import train
from tests.serving import PREDICT, serving
from tests.support import run, scores_in

GROUPS = fine_tuning.groups(FileOptions, TableOptions)
ROWS = [Example(f"Ada lifted{' the kettle' * n} .", label=str(n)) for n in range(3)]


@dataclasses.dataclass(frozen=True)
class Counting(Task):
    name = "counting"
    head_name = "counter"
    takes_pairs = False
    max_seq_length: int = 16

    def windows(self, first, second, vocabulary):
        return [join(*texts, vocabulary) for texts in cut(first.ids, [], self.max_seq_length)]

    def decode(self, outputs, windows, examples):
        return {"count": np.rint(outputs["logits"][:, 0]).astype(np.int32)}

    def table(self, answers):
        return AnswerTable(["count"], [[count] for count in answers["count"]])


class CountingReading(Reading):
    def read(self, split, files, table, given):
        return {split: read_split(split, files, table)}

    def resolve(self, weights, given, train=(), unseen=()):
        return Counting.of(self.stored(weights))


class CountingLearning(Learning):
    def build_head(self, encoder):
        return ClassifierHead(encoder.config.hidden_size, "mean", [1], 0.0)

    def targets(self, examples, windows):
        counts = np.float32([example.label for example in examples])
        return {"label_ids": counts, "label_weights": np.ones_like(counts)}

    def losses(self, outputs, batch):
        return {"label": ops.square(outputs["logits"][:, 0] - batch["label_ids"])}

    def soft_losses(self, outputs, batch, temperature):
        return ops.square(outputs["logits"] - batch["teacher"])[:, 0]


class CountingScoring(Scoring):
    metrics = ("accuracy",)

    def score(self, examples, answers):
        return {"accuracy": self.row_scores(examples, answers).values.mean()}

    def review(self, examples, answers):
        expected, found = [e.label for e in examples], list(map(str, answers["count"]))
        return Review(mistakes(examples, expected, found, np.ones(len(found))))


def build_options(flags, in_memory):
    return fine_tuning.build_options(flags, "run_counter", "counting", {}, in_memory)


@pytest.fixture
def flags(monkeypatch, pretrained, tmp_path):
    """Adds the row. Its `Learning` is found here, and not in a folder of the package."""
    monkeypatch.setitem(table.PARTS, Counting, table.Parts(CountingReading, "", CountingScoring))
    monkeypatch.setitem(table.TASKS, "counting", Counting)
    monkeypatch.setitem(table.TRAINABLE, "counting", Counting)
    resolve = pkgutil.resolve_name
    here = {"bert_tf.tasks.": CountingLearning}
    monkeypatch.setattr(pkgutil, "resolve_name", lambda name: here.get(name) or resolve(name))
    paths = {"init_checkpoint": str(pretrained), "output_dir": str(tmp_path / "run")}
    schedule = {"train_batch_size": 6, "learning_rate": 3e-3, "num_train_epochs": 40.0}
    return Flags(GROUPS, {"do_train": True, "do_eval": True, "eval_steps": 999} | paths | schedule)


def test_it_trains_reports_predicts_serves_and_exports(flags, tmp_path):
    command = fine_tuning.Command(GROUPS, {}, build_options)
    fine_tuning.run(command, flags, {"train": ROWS * 8, "dev": ROWS})
    assert scores_in(tmp_path / "run")["eval_accuracy"] == 1
    assert (tmp_path / "run/report.html").exists()

    run("export", model_dir=tmp_path / "run", export_dir=tmp_path / "onnx", format="onnx")
    texts, expected = [row.text for row in ROWS], [{"count": n} for n in range(3)]
    assert bert_tf.load(tmp_path / "run").predict(texts) == expected
    assert bert_tf.load(tmp_path / "onnx").predict(texts) == expected
    with serving(tmp_path / "onnx") as server:
        assert server.ask(PREDICT, {"instances": texts}).json == {"predictions": [0, 1, 2]}
    with pytest.raises(UserError, match="A counter head has no SavedModel"):
        run("export", model_dir=tmp_path / "run", export_dir=tmp_path / "served")


def test_a_plain_train_gives_a_model_and_writes_only_its_folder(flags, tmp_path):
    examples = {"train": ROWS * 8, "dev": ROWS}
    trained = train(examples, build_options(flags, examples), connect())
    assert (trained.step, trained.on_dev.answers["count"].tolist()) == (160, [0, 1, 2])
    assert not {"report.html", "eval_results.txt"} & {p.name for p in (tmp_path / "run").iterdir()}
