"""Wrong labels found, and calibration, on 300 TREC rows.

python -m tools.benchmarks.trust TREC_FOLDER MODEL OUTPUT_FOLDER SAMPLE planted|clean
"""

import csv
import random
import sys
from pathlib import Path

import numpy as np

import bert_tf
from bert_tf.tasks.classification.calibration import expected_error

ROWS = 300
PLANTED = 24  # Wrong labels among them.
SHOWN = 30  # Suspects that a user would read.


def read(path: Path) -> list[dict[str, str]]:
    lines = (line.split(" ", 1) for line in path.read_text("latin-1").splitlines())
    return [{"text": text, "label": label.split(":")[0]} for label, text in lines]


def main(data: str, model: str, output: str, sample: str, study: str) -> None:
    chance = random.Random(int(sample))
    rows = chance.sample(read(Path(data, "train_5500.label")), ROWS)
    labels = sorted({row["label"] for row in rows})
    planted = chance.sample(rows, PLANTED if study == "planted" else 0)
    for row in planted:
        row["label"] = chance.choice([label for label in labels if label != row["label"]])
    predictor = bert_tf.fine_tune(
        model, output, train=rows, recipe="auto", folds=5, target_precision=0.9
    )

    if planted:
        with open(Path(output, "suspects.tsv"), encoding="utf-8") as file:
            first = [row["text"] for row in csv.DictReader(file, delimiter="\t")][:SHOWN]
        found = sum(row["text"] in first for row in planted)
        print(f"{found} of the {PLANTED} wrong labels are in the first {SHOWN} suspects.")
    test = read(Path(data, "TREC_10.label"))
    answers = predictor.predict([row["text"] for row in test])
    is_right = np.array([a["label"] == row["label"] for a, row in zip(answers, test, strict=True)])
    raw = np.array([a["probabilities"] for a in answers]) ** vars(predictor.task)["temperature"]
    print("Test rows:", predictor.evaluate(test))
    print("Uncalibrated error:", expected_error(raw.max(axis=1) / raw.sum(axis=1), is_right))


if __name__ == "__main__":
    main(*sys.argv[1:])
