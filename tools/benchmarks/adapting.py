"""What adapting a model to a data set's texts gains, after fine-tuning on 300 of its rows.

python -m tools.benchmarks.adapting bbc clinc150 sst2 --data_dir=data

It runs `bert-tf pretrain` with --train_file. The documents are the training file's texts, without
their labels and without the scored rows. --scored=dev is for choosing settings.
"""

import random
import shutil
from collections.abc import Sequence
from pathlib import Path

from absl import app, flags

from bert_tf.commands import console, main
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.texts import read_examples
from bert_tf.reports.gain import between_folders
from tools.benchmarks import labelled, prose
from tools.benchmarks.results import Results, scores_in

ROWS = 300
_MOST_SCORED = 2000
# The training file, and the test file. Without one, rows are set aside.
DATA = {
    "bbc": ("bbc", None),
    "clinc150": ("clinc150/train.tsv", "clinc150/test.tsv"),
    "sst2": ("glue/SST-2/train.tsv", "glue/SST-2/dev.tsv"),
}


def split(name: str, data_dir: Path, scored: str) -> tuple[list[Example], list[Example]]:
    """All the rows that may be learned from, in a random order, and those to score."""

    def shuffled(file: str) -> list[Example]:
        rows = read_examples(str(data_dir / file), TableOptions(), labelled=True)
        unique = list({row.text: row for row in rows}.values())
        return random.Random(0).sample(unique, len(unique))

    train_file, test_file = DATA[name]
    rows = shuffled(train_file)
    size = min(_MOST_SCORED, len(rows) // 5)
    dev, rows = rows[:size], rows[size:]
    test, rows = (shuffled(test_file), rows) if test_file else (rows[:size], rows[size:])
    chosen, other = (dev, test) if scored == "dev" else (test[:_MOST_SCORED], dev)
    texts = {row.text for row in chosen}
    spare = other if scored == "test" else []
    return [row for row in (*rows, *spare) if row.text not in texts], chosen


def first_rows(rows: Sequence[Example], count: int) -> list[Example]:
    """With every class among them, since a scored row may have any."""
    of_each = list({row.label: row for row in reversed(rows)}.values())
    return [*of_each, *(row for row in rows[:count] if row not in of_each)][:count]


def measure(name: str, line: str, scored: str, data_dir: Path, work: Path) -> dict[str, object]:
    rows, to_score = split(name, data_dir, scored)
    prose.write((row.text for row in rows), work / "documents.jsonl")
    labelled.write(first_rows(rows, ROWS), work / "train.csv")
    labelled.write(to_score, work / "scored.csv")
    run = work / "run"
    shutil.rmtree(run, ignore_errors=True)
    files = {"input_file": "documents.jsonl", "train_file": "train.csv", "dev_file": "scored.csv"}
    paths = [f"--{flag}={work / file}" for flag, file in files.items()]
    main.execute("pretrain", [*paths, f"--output_dir={run}", *line.split()])

    sides = (sorted(map(str, run.glob(f"fine_tuned/{side}-*"))) for side in ("before", "after"))
    gain = between_folders(*sides)
    scores = scores_in(run)
    losses = [
        f"{when}{of}_loss" for of in ("mask_token", "general_text") for when in ("before_", "")
    ]
    return {
        "steps": int(scores["global_step"]),
        **{name: f"{scores[name]:.2f}" for name in losses},
        "rows": gain.rows,
        "accuracy before": " ".join(f"{100 * value:.1f}" for value in gain.before),
        "accuracy after": " ".join(f"{100 * value:.1f}" for value in gain.after),
        "gain": f"{100 * gain.change:+.1f} ± {100 * gain.margin:.1f}",
    }


def _main(arguments: list[str]) -> None:
    given = flags.FLAGS
    unknown = set(arguments[1:]) - DATA.keys()
    if unknown:
        raise app.UsageError(f"{min(unknown)} is not one of {', '.join(DATA)}.")
    console.set_up()
    work = Path(given.work_dir)
    results = Results(work / "adapting.csv")
    line = f"--init_checkpoint={given.model} {given.with_flags}"
    for name in arguments[1:] or DATA:
        key = {"data": name, "flags": line, "scored": given.scored}
        if not results.find(key):
            results.add(key | measure(name, line, given.scored, Path(given.data_dir), work))
    print(results.table())


if __name__ == "__main__":
    flags.DEFINE_string("data_dir", None, "Holds bbc/, glue/ and so on.", required=True)
    flags.DEFINE_string("work_dir", "runs/benchmarks/adapting", "Keeps the results.")
    flags.DEFINE_string("model", "uncased_L-2_H-128_A-2", "The model to adapt.")
    flags.DEFINE_string("with_flags", "--time_budget=30m", "More flags for bert-tf pretrain.")
    flags.DEFINE_enum("scored", "test", ["dev", "test"], "Which rows to score.")
    app.run(_main)
