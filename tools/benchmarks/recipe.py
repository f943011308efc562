"""The measurements behind the auto recipe's fine-tuning, and its scores beside TF-IDF.

python -m tools.benchmarks.recipe rules length --data_dir=data
python -m tools.benchmarks.recipe tiny trec sms bbc chnsenticorp tnews --data_dir=data

`rules` and `length` vary one flag at a time, and score dev rows: spare ones of the training files.
The others score `bert-tf train` on test rows. Results are kept, so a study goes on where it was.
"""

import json
import random
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tabulate
from absl import app, flags

import bert_tf
from bert_tf.commands import console, main
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.calibration import expected_error
from tools.benchmarks import labelled
from tools.benchmarks.results import show
from tools.benchmarks.timing import seconds

TINY = "--init_checkpoint=uncased_L-2_H-128_A-2"


class Trial(NamedTuple):
    data: str
    rows: int
    sample: int = 1  # The seed that draws the rows. Training keeps its default seed.
    flags: str = ""
    scored: str = "test"
    command: str = "train"

    def __str__(self) -> str:
        return " ".join(map(str, self))


def _varied(data: str, rows: int, usual: str, *variants: str) -> list[Trial]:
    """Of a flag that is given twice, the last counts."""
    lines = (f"{_PLAIN} {usual} {flag}".strip() for flag in ("", *variants))
    return [Trial(data, rows, 0, line, "dev", "run_classifier") for line in lines]


_PLAIN = f"{TINY} --adam_bias_correction --pooling=mean --train_batch_size=16 --learning_rate=4e-4"
_RATES = "--learning_rate=1.5e-4", "--learning_rate=1e-3"
STUDIES = {
    "rules": [
        *_varied(
            "trec", 270, "--num_train_epochs=20", *_RATES, "--pooling=cls", "--num_train_epochs=8"
        ),
        *_varied("sst2", 270, "--num_train_epochs=8", *_RATES, "--pooling=cls"),
        *_varied("sms", 270, "--num_train_epochs=8", "--learning_rate=1e-3", "--pooling=cls"),
        *_varied("trec", 30, "--train_batch_size=8 --num_train_epochs=30", "--num_train_epochs=10"),
        *_varied(
            "trec", 3000, "--train_batch_size=32 --num_train_epochs=3", "--num_train_epochs=8"
        ),
    ],
    "length": [Trial("bbc", 100, 0, f"--max_seq_length={n}", "dev") for n in (128, 256)],
    "tiny": [Trial("trec", 300, sample, TINY) for sample in (1, 2, 3)],
    "trec": [Trial("trec", 300, sample) for sample in (1, 2, 3)],
    "sms": [Trial("sms", 200)],
    "bbc": [Trial("bbc", 100)],
    "chnsenticorp": [Trial("chnsenticorp", 60)],
    "tnews": [Trial("tnews", 120)],
}


def rows_of(trial: Trial, data_dir: Path) -> tuple[list[Example], list[Example]]:
    """The rows to train on and those to score. No text is in both."""
    pool, scored = labelled.pool_and_scored(trial.data, data_dir, trial.scored)
    return random.Random(trial.sample).sample(pool, trial.rows), scored


def tf_idf(train: Sequence[Example], texts: Sequence[str]) -> list[str]:
    """Words and their pairs; characters for Chinese."""
    from sklearn import feature_extraction, linear_model, pipeline

    is_spaced = sum(row.text.count(" ") for row in train) > 3 * len(train)
    features = feature_extraction.text.TfidfVectorizer(
        analyzer="word" if is_spaced else "char", ngram_range=(1, 2), sublinear_tf=True
    )
    model = pipeline.make_pipeline(
        features, linear_model.LogisticRegression(C=30, class_weight="balanced", max_iter=1000)
    )
    return list(model.fit([e.text for e in train], [e.label for e in train]).predict(texts))


def measure(trial: Trial, data_dir: Path, work: Path) -> dict[str, float]:
    from sklearn import metrics

    train, scored = rows_of(trial, data_dir)
    labelled.write(train, work / "train.csv")
    shutil.rmtree(work / "run", ignore_errors=True)
    files = [f"--train_file={work / 'train.csv'}", f"--output_dir={work / 'run'}"]
    took = seconds(
        main.execute, trial.command, [*files, "--method=fine_tuning", *trial.flags.split()]
    )

    texts = [row.text for row in scored]
    true = [row.label for row in scored]
    answers = bert_tf.load(work / "run").predict(texts)
    ours = [answer["label"] for answer in answers]
    scores = {}
    for name, found in (("", ours), ("TF-IDF ", tf_idf(train, texts))):
        scores[f"{name}accuracy"] = 100 * metrics.accuracy_score(true, found)
        scores[f"{name}macro F1"] = 100 * metrics.f1_score(true, found, average="macro")
    confidence = np.array([max(answer["probabilities"]) for answer in answers])
    error = expected_error(confidence, np.array(ours) == np.array(true))
    return scores | {"calibration error, %": 100 * error, "seconds": took}


def table(names: Sequence[str], data_dir: Path, work: Path) -> str:
    work.mkdir(parents=True, exist_ok=True)
    kept = work / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    trials = [trial for name in names for trial in STUDIES[name]]
    for trial in trials:
        if str(trial) not in results:
            results[str(trial)] = measure(trial, data_dir, work)
            kept.write_text(json.dumps(results, indent=1))
    rows = [trial._asdict() | results[str(trial)] for trial in trials]
    return tabulate.tabulate(rows, "keys", "github", floatfmt=".1f")


def _main(arguments: list[str]) -> None:
    unknown = set(arguments[1:]) - STUDIES.keys()
    if unknown:
        raise app.UsageError(f"{min(unknown)} is not one of {', '.join(STUDIES)}.")
    console.set_up()
    data_dir, work = Path(flags.FLAGS.data_dir), Path(flags.FLAGS.work_dir)
    show(table(arguments[1:] or [*STUDIES], data_dir, work), work / "recipe.csv")


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", None, "Holds trec/, bbc/ and so on.", required=True)
    flags.DEFINE_string("work_dir", "runs/benchmarks/recipe", "Keeps the results.")
    app.run(_main)
