"""Measures bert-tf beside its peers, in one run.

python -m tools.benchmarks --data_dir=data --classifier=run --torch_python=peers/bin/python
python -m tools.benchmarks mrpc tiny --data_dir=data

With no names it runs all but bfloat16, distillation, fgm, jax, longformer, lora, modernbert,
records, relatives, resume and techniques. docs/performance.md has the results.
"""

from pathlib import Path

from absl import app, flags

from bert_tf.commands import console
from tools.benchmarks.harness import Call, Harness
from tools.benchmarks.races import RACES, Races
from tools.benchmarks.results import show

DATA_DIR = flags.DEFINE_string("data_dir", None, "Holds glue/, bbc/ and so on.", required=True)
WORK_DIR = flags.DEFINE_string(
    "work_dir", "runs/benchmarks", "Gets the results as CSV, and exports."
)
TORCH_PYTHON = flags.DEFINE_string("torch_python", None, "A Python with peers/requirements.txt.")
ROUNDS = flags.DEFINE_integer("rounds", 3, "How often to alternate the contenders.", lower_bound=1)
STEPS = flags.DEFINE_integer("steps", 4, "Timed steps in a round, for large models.", 1)
MODEL = flags.DEFINE_string("model", "uncased_L-12_H-768_A-12", "The checkpoint to train.")
CLASSIFIER = flags.DEFINE_string("classifier", None, "A run folder trained on MRPC, to predict.")
STUDENT = flags.DEFINE_string("student", None, "A student of --classifier.")
USE_TPU = flags.DEFINE_bool("use_tpu", False, "Run on this VM's TPU. A GPU is found by itself.")
JOBS = flags.DEFINE_integer("jobs", 2, "For techniques: processes, of one thread each.")

_ON_REQUEST = {"bfloat16", "fgm", "jax", "lora", "longformer", "modernbert", "relatives"}
_ON_REQUEST |= {"distillation", "records", "resume"}
_NEEDS = {name: [CLASSIFIER] for name in ("predict", "request", "int8", "first_answer")}
_NEEDS["distillation"] = [CLASSIFIER, STUDENT]


def main(arguments: list[str]) -> None:
    names = arguments[1:] or [name for name in RACES if name not in _ON_REQUEST]
    for name in names:
        if name not in (*RACES, "techniques"):
            raise app.UsageError(f"{name} is not one of {', '.join(RACES)}, techniques.")
        missing = [flag.name for flag in _NEEDS.get(name, ()) if not flag.value]
        if missing:
            raise app.UsageError(f"{name} needs --{missing[0]}.")
    console.set_up()
    work = Path(WORK_DIR.value)
    harness = Harness(ROUNDS.value, TORCH_PYTHON.value)
    work.mkdir(parents=True, exist_ok=True)
    models = MODEL.value, CLASSIFIER.value, STUDENT.value
    races = Races(harness, Path(DATA_DIR.value), work, *models, STEPS.value, USE_TPU.value)
    for name in names:
        if name == "techniques":
            given = {"data_dir": DATA_DIR.value, "work_dir": work / name, "jobs": JOBS.value}
            show(harness.run(Call("techniques.table", given))[0], work / "techniques.csv")
            continue
        for number, race in enumerate(RACES[name](races), 1):
            show(harness.table(race), work / f"{name}-{number}.csv")


if __name__ == "__main__":
    app.run(main)
