"""The auto recipe: from the data, the model and the device to flags.

The rules are plain functions, so the same job on the same devices gets the same flags.
docs/training.md lists them, and tools/benchmarks/recipe.py has the measurements.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from absl import logging

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.model.config import BertConfig
from bert_tf.readers import detect_task, glue, labels
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions

Values = Mapping[str, Any]  # Flags, by name.
_FEWEST_TO_SELECT = 200  # On fewer dev rows, the step that scores best is mostly the luckiest.
_EVALUATIONS = 10
_BASE = 12 * 768  # Layers times width.


class Job(NamedTuple):
    """All that the rules look at."""

    train: Sequence[Example]
    dev_rows: int  # In a file of their own.
    lengths: Sequence[int]  # Of a sample of the training rows, in pieces.
    config: BertConfig
    metadata: Metadata
    has_head: bool  # For this task, so that its settings stay.
    has_accelerator: bool
    replicas: int
    typed: Values
    cpu_has_bfloat16: bool = False
    dev_is_learned: bool = False  # The dev file holds nothing but training rows.
    most_held_out: int | None = None  # If the model has learned some of the rows already.


class Plan(NamedTuple):
    flags: dict[str, Any]  # The typed ones too.
    steps: int
    tokens: float  # In all of them.
    length: int  # Of the longest row.


def plan(job: Job, task_flags: Callable[[Job, int], Values]) -> Plan:
    """Each choice follows from those before it, whether they were typed or chosen."""
    flags = dict(job.typed)
    rows, dev_rows = len(job.train), job.dev_rows
    if not dev_rows:
        fraction = 0.0 if flags.get("folds") or job.most_held_out == 0 else dev_fraction(rows)
        dev_rows = round(rows * flags.setdefault("dev_fraction", fraction))
        dev_rows = min(dev_rows, job.most_held_out or dev_rows)
        rows -= dev_rows
    if job.dev_is_learned:
        dev_rows = 0  # They can choose neither a step nor a temperature.
    flags = {**task_flags(job, dev_rows), **flags}
    flags.setdefault("adam_bias_correction", True)
    flags.setdefault("learning_rate", learning_rate(job.config, "lora_rank" in flags))
    if "student_layers" in flags and "teacher" in flags and "init_checkpoint" not in flags:
        flags.setdefault("distill_layers", 0.0 if job.config.is_sparse else 1.0)
    if job.cpu_has_bfloat16 and not job.has_accelerator and job.config.hidden_size >= 768:
        flags.setdefault("precision", "bfloat16")  # A narrow network would gain little.
    epochs = flags.setdefault("num_train_epochs", num_epochs(rows, job.config))

    shares = job.replicas * flags.get("gradient_accumulation_steps", 1)
    batch = flags.setdefault("train_batch_size", math.ceil(batch_size(rows) / shares) * shares)
    limit = flags["max_seq_length"]
    limit = job.config.max_position_embeddings if limit == "auto" else int(limit)
    length = statistics.mean(min(length, limit) for length in job.lengths)
    flags.setdefault("gradient_accumulation_steps", _parts(batch // job.replicas, length, job))

    if dev_rows >= _FEWEST_TO_SELECT and not flags.get("folds"):
        # Typed epochs do not count here, so that a run can be given more of them and go on.
        usual = rows / batch * num_epochs(rows, job.config)
        interval = flags.setdefault("eval_steps", math.ceil(usual / _EVALUATIONS))
        flags.setdefault("early_stopping_patience", max(2, math.ceil(usual / interval / 2)))
    steps = max(1, int(rows / batch * epochs))
    return Plan(flags, steps, steps * batch * length, min(max(job.lengths), limit))


def dev_fraction(rows: int) -> float:
    """A tenth; but up to a fifth to reach 10 rows, and no more than about 5,000."""
    return 0.0 if rows < 20 else _rounded(min(0.2, max(0.1, 10 / rows), 5000 / rows))


def learning_rate(config: BertConfig, is_low_rank: bool = False) -> float:
    """3e-5 for Base. A narrower or shallower network bears more, and LoRA needs more."""
    rate = 3e-5 * 768 / config.hidden_size * (12 / config.num_hidden_layers) ** 0.5
    return _rounded(min(2e-3, rate * 10 if is_low_rank else rate))


def num_epochs(rows: int, config: BertConfig) -> int:
    """Few rows and small networks need many passes."""
    smallness = (_BASE / (config.num_hidden_layers * config.hidden_size)) ** 0.3
    fewest = 3 if rows < 50_000 else 2 if rows < 500_000 else 1
    return max(fewest, round(min(10, 9 * (300 / rows) ** 0.35) * min(smallness, 3)))


def batch_size(rows: int) -> int:
    return 8 if rows < 200 else 16 if rows < 2000 else 32 if rows < 200_000 else 64


def warn_of_few_steps(steps: int, epochs: float, rows: int, config: BertConfig) -> None:
    """The original's three epochs were meant for thousands of rows."""
    if steps < 200 and epochs < (wanted := num_epochs(rows, config)) / 2:
        logging.warning(
            f"This run makes only {steps} updates, which is usually too few to learn from. Give "
            f"--recipe=auto and leave the schedule to it, or --num_train_epochs={wanted}."
        )


def _parts(windows: int, length: float, job: Job) -> int:
    """The fewest equal parts of a replica's batch whose activations take a few GB at most."""
    size = windows * length * job.config.num_hidden_layers * job.config.hidden_size
    room = _BASE * (4096 if job.has_accelerator else 2048)
    return next(
        (n for n in range(1, windows) if not windows % n and size <= n * room), windows or 1
    )


def _rounded(value: float) -> float:
    return float(f"{value:.0e}")


def _length(job: Job) -> int:
    """Padding costs nothing, so only long texts matter. A CPU is spared the longest."""
    usual = sorted(job.lengths)[int(0.95 * len(job.lengths))]
    longest = 512 if job.has_accelerator else 128 if job.train[0].pair is None else 256
    wanted = min(max(128, math.ceil(usual / 64) * 64), longest)
    return min(wanted, job.config.max_position_embeddings)


def _classifier_flags(job: Job, dev_rows: int) -> Values:
    flags: dict[str, Any] = {"max_seq_length": _length(job)}
    if not job.has_head and "prompt" not in job.typed:
        # BERT's [CLS] was pre-trained to compare two texts, and not to sum one up.
        has_pair_head = job.train[0].pair is not None and job.metadata.has_pooler is not False
        usual = "cls" if has_pair_head else "mean"
        flags["pooling"] = job.metadata.settings_of("embedding").get("pooling", usual)
    if public := job.typed.get("task_name"):
        flags |= {} if glue.task_named(public).labels else {"label_type": "regression"}
    elif "prompt" not in job.typed:
        found = detect_task.label_flags(job.train, job.typed)
        if job.typed.get("label_type") in (None, found.get("label_type")):
            flags |= found
    label_type = {**flags, **job.typed}.get("label_type")
    if label_type == "regression":
        scales = "head" not in job.typed and needs_scaling(*labels.mean_and_deviation(job.train))
        if scales or "label_scale" in job.metadata.settings_of("classification"):
            flags["scale_labels"] = scales
    elif dev_rows or job.typed.get("folds"):
        flags["calibrate"] = True
    if label_type == "multi" and "calibrate" in flags:
        flags["tune_thresholds"] = True
        if dev_rows >= _FEWEST_TO_SELECT and not job.typed.get("folds"):
            flags["best_metric"] = "loss"  # F1 means little until the thresholds are tuned.
    return flags


def needs_scaling(mean: float, deviation: float) -> bool:
    """A new head starts at 0, and in the time of fine-tuning reaches numbers of a few units."""
    return abs(mean) > 5 or not 0.1 <= deviation <= 3


def _tagger_flags(job: Job, dev_rows: int) -> Values:
    return {"max_seq_length": _length(job)}


def _squad_flags(job: Job, dev_rows: int) -> Values:
    flags: dict[str, Any] = {"max_seq_length": min(384, job.config.max_position_embeddings)}
    if not all(example.spans for example in job.train):
        flags["version_2_with_negative"] = True
    return flags


class Kind(NamedTuple):
    """A task, as `bert-tf train` and the recipe know it."""

    command: str
    check: Callable[[str, TableOptions, Values], None]  # Refuses a file that holds something else.
    models: default_models.ByLanguage
    flags: Callable[[Job, int], Values]  # The task's own, given the number of dev rows.
    dev_flag: str = "dev_file"


KINDS = {
    "classifier": Kind(
        "run_classifier", detect_task.check_labels, default_models.FOR_TEXTS, _classifier_flags
    ),
    "tagger": Kind("run_tagger", detect_task.check_tags, default_models.FOR_WORDS, _tagger_flags),
    "squad": Kind(
        "run_squad",
        detect_task.check_questions,
        default_models.FOR_ANSWERS,
        _squad_flags,
        "predict_file",
    ),
}
