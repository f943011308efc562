"""Makes runs with one fault each, follows the report's first advice, and prints both scores.

python -m tools.benchmarks.advice DATA_FOLDER MODEL OUTPUT_FOLDER SEED [FAULT ...]
"""

import csv
import html
import os
import random
import re
import shlex
import shutil
import sys
from pathlib import Path

from bert_tf.commands import main as commands
from tools.benchmarks.trust import read

Rows = list[dict[str, str]]
_ROWS = 500
_SOUND = "--learning_rate=4e-4 --num_train_epochs=8 --adam_bias_correction --train_batch_size=16"
_SOUND += " --pooling=mean"
# The training rows, the flags, and the score to watch.
FAULTS = {
    "none": ("trec", f"{_SOUND} --calibrate", "accuracy"),
    "short": ("trec", "", "accuracy"),
    "fast": ("trec", f"{_SOUND} --learning_rate=2e-2", "accuracy"),
    "cut": ("trec", f"{_SOUND} --max_seq_length=5", "accuracy"),
    "noisy": ("noisy", f"{_SOUND} --num_train_epochs=16", "accuracy"),
    "rare": ("rare", _SOUND, "macro_f1"),
    "prices": ("prices", f"{_SOUND} --label_type=regression", "pearson"),
}


def splits(kind: str, data: Path, chance: random.Random) -> tuple[Rows, Rows]:
    """TREC's six classes; or STS-B, with its scores times 100,000."""
    if kind == "prices":
        tables = (data.joinpath(f"glue/STS-B/{s}.tsv").read_text("utf-8") for s in ("train", "dev"))
        cells = ([line.split("\t")[7:10] for line in text.splitlines()[1:]] for text in tables)
        train, dev = (
            [{"text": a, "text_pair": b, "label": f"{1e5 * float(n):.0f}"} for a, b, n in rows]
            for rows in cells
        )
        return chance.sample(train, _ROWS), chance.sample(dev, _ROWS)
    train, dev = (read(data / "trec" / name) for name in ("train_5500.label", "TREC_10.label"))
    train = chance.sample(train, _ROWS)
    if kind == "noisy":
        labels = [row["label"] for row in train]
        train[::2] = [row | {"label": chance.choice(labels)} for row in train[::2]]
    if kind == "rare":
        train = [
            row for row in train if row["label"] not in ("LOC", "NUM") or chance.random() < 0.06
        ]
    return train, dev


def trained(arguments: list[str], metric: str) -> tuple[str, list[str], list[str]]:
    """A run's score, its findings, and the first one's command."""
    commands.execute(arguments[0], arguments[1:])
    folder = Path(next(a for a in arguments if a.startswith("--output_dir=")).partition("=")[2])
    scores = dict(re.findall(r"eval_(\w+) = (.*)", (folder / "eval_results.txt").read_text()))
    page = re.sub("</?span>", "", (folder / "report.html").read_text())
    command = re.search(r"<pre>bert-tf (.*?)</pre>", page)
    following = shlex.split(html.unescape(command[1])) if command else []
    return f"{float(scores[metric]):.3f}", re.findall(r"<h3>\d\. (.*?)</h3>", page), following


def main(data: str, model: str, output: str, seed: str, *names: str) -> None:
    """It works in `output`, since a report's commands show only the paths below that."""
    data = os.path.abspath(data)
    start = Path(model).resolve()
    Path(output).mkdir(parents=True, exist_ok=True)
    os.chdir(output)
    if start.exists():
        model = shutil.copytree(start, "start", dirs_exist_ok=True)
    for name in names or FAULTS:
        kind, flags, metric = FAULTS[name]
        arguments = ["run_classifier", f"--init_checkpoint={model}", f"--seed={seed}"]
        arguments += [f"--output_dir={name}", *flags.split()]
        both = splits(kind, Path(data), random.Random(int(seed)))
        for split, rows in zip(("train", "dev"), both, strict=True):
            path = f"{kind}_{split}.csv"
            with open(path, "w", encoding="utf-8") as file:
                csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])
            arguments.append(f"--{split}_file={path}")
        before, findings, following = trained(arguments, metric)
        after, left, _ = trained(following, metric) if following else ("", [], [])
        print(f"{name}: {metric} {before} {findings}, then {after} {left}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
