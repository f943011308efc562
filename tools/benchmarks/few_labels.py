"""`bert-tf train` on few rows, with no other flag: beside its peers, and with rows of no class.

python -m tools.benchmarks.few_labels intents sentiment unlabelled --data_dir=data
python -m tools.benchmarks.few_labels trec bbc --rows=50,300 --data_dir=data --torch_python=PYTHON

The search has a time budget, so the machine must be doing nothing else. Results are kept, so a
study goes on where it was. --scored=dev is for choosing settings.
"""

import csv
import json
import random
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import app, flags
from sklearn import metrics, preprocessing

import bert_tf
from bert_tf.commands import console, main
from bert_tf.readers.example import Example
from bert_tf.tasks import baseline
from bert_tf.tasks.classification.calibration import expected_error
from bert_tf.tasks.classification.scope import REJECTED
from bert_tf.tasks.encoding import encode
from tools.benchmarks import labelled
from tools.benchmarks.harness import Call, Harness
from tools.benchmarks.results import Results
from tools.benchmarks.timing import seconds

Row = dict[str, Any]
Rows = Sequence[Example]
_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class Study:
    def __init__(self, given: Any) -> None:
        self.data_dir, self.work = Path(given.data_dir), Path(given.work_dir)
        self.scored, self.line = given.scored, given.with_flags
        self.samples = list(map(int, given.samples))
        self.sizes = list(map(int, given.rows))
        self.peers = given.peers
        self.harness = Harness(1, given.torch_python)
        self.run = self.work / "run"

    def table(self, name: str) -> str:
        own: dict[str, tuple[Callable[[int, int], Row], Sequence[int]]] = {
            "intents": (self.intents, (10, 5)),
            "sentiment": (self.sentiment, (16,)),
            "unlabelled": (self.unlabelled, (5,)),
        }
        measure, sizes = own.get(name, (lambda *two: self.beside_peers(name, *two), self.sizes))
        results = Results(self.work / f"{name if name in own else 'peers'}.csv")
        for size in sizes:
            for sample in self.samples:
                key = {"data": name, "rows": size, "sample": sample}
                key |= {"scored": self.scored, "flags": self.line}
                if not results.find(key):
                    results.add(key | measure(size, sample))
        return results.table()

    def train(self, rows: Rows, *more: str) -> Row:
        shutil.rmtree(self.run, ignore_errors=True)
        files = (
            f"--train_file={labelled.write(rows, self.work / 'train.csv')}",
            f"--output_dir={self.run}",
        )
        took = seconds(main.execute, "train", [*files, *self.line.split(), *more])
        results = json.loads((self.run / "results.json").read_text("utf-8"))
        chosen = (f"{one['way']}" for one in results["candidates"] if one["is_chosen"])
        model = results["provenance"]["base_model"]["name"]
        return {"model": model, "way": next(chosen, "fine-tuned"), "seconds": round(took)}

    def scores(self, rows: Rows) -> Row:
        """A row whose label no training row had counts as a mistake."""
        model = bert_tf.load(self.run)
        answers = model.answer(rows)
        found = {"score": _score(rows, list(answers["label"]))}
        if "probability" in answers and "chosen" not in answers:
            is_right = answers["label"] == np.array([row.label for row in rows], object)
            found["calibration error"] = f"{expected_error(answers['probability'], is_right):.3f}"
        return found

    def intents(self, size: int, sample: int) -> Row:
        """CLINC150 with so many rows of each class. Sample 1 is its published split."""
        rows, scored, off_topic = self._clinc(size, sample)
        found = self.train(rows) | self.scores(scored)
        model: Any = bert_tf.load(self.run)
        valid, other = (_margins(model, part) for part in (scored, off_topic))
        shares = {
            "valid rejected": valid < 0,
            "off-topic rejected": other < 0,
            "the same, at 5% of valid": other < np.quantile(valid, REJECTED),
        }
        return found | {name: f"{100 * marks.mean():.1f}" for name, marks in shares.items()}

    def sentiment(self, size: int, sample: int) -> Row:
        pool, scored = labelled.pool_and_scored("sst2", self.data_dir, self.scored)
        return self.train(labelled.of_each_class(pool, size // 2, sample)) | self.scores(scored)

    def unlabelled(self, size: int, sample: int) -> Row:
        """A fifth of the unlabelled rows are off-topic. Such a row is wasted on its labeller."""
        rows, scored, _ = self._clinc(size, sample)
        known = {row.text for row in rows}
        pool = [
            r for r in labelled.read(self.data_dir / "clinc150/train.tsv") if r.text not in known
        ]
        others = labelled.read(self.data_dir / "clinc150/oos_test.tsv")[:750]
        pool = random.Random(sample).sample(pool, 4 * len(others)) + others
        path = labelled.write(labelled.without_labels(pool), self.work / "pool.csv")

        def score(rows: Rows, *more: str) -> str:
            self.train([row for row in rows if row.label != "oos"], "--method=frozen", *more)
            return self.scores(scored)["score"]

        found = {"alone": score(rows), "self-trained": score(rows, f"--unlabelled_file={path}")}
        with open(self.run / "to_label.csv", encoding="utf-8-sig", newline="") as file:
            listed = [pool[int(row["line"]) - 2] for row in csv.DictReader(file)]
        drawn = random.Random(sample).sample(pool, len(listed))
        return found | {
            "more rows": len(listed),
            "listed": score([*rows, *listed]),
            "random": score([*rows, *drawn]),
            "off-topic listed": sum(row.label == "oos" for row in listed),
        }

    def beside_peers(self, name: str, size: int, sample: int) -> Row:
        pool, scored = labelled.pool_and_scored(name, self.data_dir, self.scored)
        rows = random.Random(sample).sample(pool, min(size, len(pool)))
        more = ["--label_type=multi"] if name == "goemotions" else []
        if name in ("clinc150", "tnews"):  # So few rows of so many classes would raise a doubt.
            more = [
                "--label_type=single",
                f"--labels={','.join(sorted({str(r.label) for r in rows}))}",
            ]
        found = self.train(rows, *more) | self.scores(scored)
        length = bert_tf.load(self.run).task.max_seq_length
        found["TF-IDF"] = _score(scored, _by_tf_idf(rows, scored))
        if "fine_tuning" in self.peers:
            took = self.train(rows, *more, "--method=fine_tuning")["seconds"]
            found |= {"fine-tuned": self.scores(scored)["score"], "its seconds": took}
        smallest = _MULTILINGUAL if name in ("chnsenticorp", "tnews") else _MINILM
        same = found["model"] if "/" in found["model"] else "google-bert/bert-base-chinese"
        for peer, model in (("frozen", smallest), ("setfit", same)):
            if peer in self.peers and self.harness.torch_python:
                answers, took = self._by_peer(peer, model, rows, scored, length)
                found |= {peer: _score(scored, answers), f"{peer}'s seconds": round(took)}
        return found

    def _by_peer(
        self, peer: str, model: str, rows: Rows, scored: Rows, length: int
    ) -> tuple[list[str], float]:
        """A pair is given as one text, since these peers take no pairs."""
        coding = _Coding(rows)
        texts = [
            [" ".join(filter(None, (r.text, r.pair))) for r in part] for part in (rows, scored)
        ]
        given = {"texts": texts[0], "asked": texts[1], "labels": coding.targets.tolist()}
        path = self.work / "rows.json"
        path.write_text(json.dumps(given | {"is_multi": coding.is_multi, "length": length}))
        call = Call(f"peers.pytorch_setfit.{peer}", {"model": model, "rows_file": path})
        (answers, took), _ = self.harness.run(call)
        return coding.names(np.array(answers)), took

    def _clinc(self, size: int, sample: int) -> tuple[Rows, Rows, Rows]:
        def read(name: str) -> list[Example]:
            return labelled.read(self.data_dir / f"clinc150/{name}.tsv")

        rows = (
            read(f"train_{size}")
            if sample == 1
            else labelled.of_each_class(read("train"), size, sample)
        )
        part = "test" if self.scored == "test" else "valid"
        return rows, read(part), read(f"oos_{part}")


class _Coding:
    """Labels as numbers; or, where a comma joins several, as marks."""

    def __init__(self, rows: Rows) -> None:
        labels = [str(row.label) for row in rows]
        self.is_multi = any("," in label for label in labels)
        if self.is_multi:
            self._coder = preprocessing.MultiLabelBinarizer()
            self.targets = self._coder.fit_transform(label.split(",") for label in labels)
        else:
            self._coder = preprocessing.LabelEncoder()
            self.targets = self._coder.fit_transform(labels)

    def names(self, answers: np.ndarray) -> list[str]:
        found = self._coder.inverse_transform(answers.astype(int))
        return [",".join(one) if self.is_multi else str(one) for one in found]


def _by_tf_idf(rows: Rows, scored: Rows) -> list[str]:
    """That of the report."""
    coding = _Coding(rows)
    known, new = baseline.features(rows, scored)
    if coding.is_multi:
        return coding.names(baseline.label_probabilities(known, coding.targets, new) >= 0.5)
    classes = coding.targets.max() + 1
    return coding.names(baseline.class_probabilities(known, coding.targets, new, classes).argmax(1))


def _score(rows: Rows, answers: Sequence[str]) -> str:
    """Micro F1 in percent, which with one label for each row is the accuracy."""
    sets = [set(str(label).split(",")) - {""} for label in (*(row.label for row in rows), *answers)]
    marks = preprocessing.MultiLabelBinarizer().fit_transform(sets)
    return f"{100 * metrics.f1_score(marks[: len(rows)], marks[len(rows) :], average='micro'):.1f}"


def _margins(model: Any, rows: Rows) -> np.ndarray:
    task = model.task
    windows = encode(task, model.tokenizer, rows)
    outputs: Mapping[str, np.ndarray] = model.network.run(windows, 32)
    evidence = task.tempered(task.evidence(outputs, windows))
    return task.scope.margin(task.signs(evidence, task.nearness(outputs, windows)))


def _main(arguments: list[str]) -> None:
    known = ["intents", "sentiment", "unlabelled", *labelled.DATA]
    unknown = set(arguments[1:]) - set(known)
    if unknown:
        raise app.UsageError(f"{min(unknown)} is not one of {', '.join(known)}.")
    console.set_up()
    study = Study(flags.FLAGS)
    for name in arguments[1:] or known:
        print(study.table(name))


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", None, "Holds clinc150/, trec/ and so on.", required=True)
    flags.DEFINE_string("work_dir", "runs/benchmarks/few_labels", "Keeps the results.")
    flags.DEFINE_list("rows", "50,300,2000", "The sizes of a data set's samples.")
    flags.DEFINE_list("samples", "1,2,3", "The seeds that draw the rows.")
    flags.DEFINE_list("peers", "fine_tuning,frozen,setfit", "Beside TF-IDF.")
    flags.DEFINE_string("torch_python", None, "That of the PyTorch peers, for frozen and setfit.")
    flags.DEFINE_string("with_flags", "", "More flags for bert-tf train.")
    flags.DEFINE_enum("scored", "test", ["dev", "test"], "Which rows to score.")
    app.run(_main)
