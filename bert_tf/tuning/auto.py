"""The rules of the auto recipe: from the data, the model and the device to flags.

They are plain functions, so the same job on the same devices gets the same flags.
docs/training.md lists them, and tools/benchmarks/recipe.py has the measurements.
"""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.metadata import Metadata
from bert_tf.model.config import BertConfig
from bert_tf.readers import detect_task, glue, labels
from bert_tf.readers.example import Example
from bert_tf.training.epochs import BASE_SIZE, num_epochs
from bert_tf.training.options import EpochOptions, TrainOptions
from bert_tf.training.recipes.options import RateOptions, RegularizationOptions, StoppingOptions

Values = Mapping[str, Any]  # Flags, by name.
_FEWEST_TO_SELECT = 200  # On fewer dev rows, the step that scores best is mostly the luckiest.
_EVALUATIONS = 10
_MOST_CENTRES = 1000  # A model's bert_tf.json holds them.
_OF_STEPS = TrainOptions, EpochOptions, RateOptions, RegularizationOptions
# The flags that mean nothing to a frozen encoder; and those that only fine-tuning takes.
STEP_FLAGS = {name for group in _OF_STEPS for name in group.__dataclass_fields__} - {"seed"}
FINE_TUNING_FLAGS = {
    *StoppingOptions.__dataclass_fields__,
    *("head_dropout", "adversarial", "focal_gamma", "trials", "teacher", "student_layers"),
}
# Whoever types one of these has said how to train, so there is no search among candidates.
SETTLING_FLAGS = STEP_FLAGS | FINE_TUNING_FLAGS | {"dev_fraction", "task_name", "prompt", "head"}


class Situation(NamedTuple):
    """All that the rules look at."""

    train: Sequence[Example]
    dev_rows: int  # In a file of their own.
    lengths: Sequence[int]  # Of a sample of the training rows, in tokens.
    config: BertConfig
    metadata: Metadata
    has_head: bool  # For this task, so that its settings stay.
    has_accelerator: bool
    replicas: int
    typed: Values
    has_bfloat16: bool = False  # In its hardware.
    can_fuse_attention: bool = False
    dev_is_learned: bool = False  # The dev file holds nothing but training rows.
    most_held_out: int | None = None  # If the model has learned some of the rows already.
    teachers_rows: int = 0  # Unlabelled ones, which each epoch also goes through.


class Plan(NamedTuple):
    flags: dict[str, Any]  # The typed ones too.
    steps: int
    tokens: float  # In all of them.


def plan(situation: Situation, task_flags: Callable[[Situation, int], Values]) -> Plan:
    """Each choice follows from those before it, whether they were typed or chosen."""
    flags = dict(situation.typed)
    rows, dev_rows = len(situation.train), situation.dev_rows
    if not dev_rows:
        fraction = 0.0 if flags.get("folds") or situation.most_held_out == 0 else dev_fraction(rows)
        dev_rows = round(rows * flags.setdefault("dev_fraction", fraction))
        dev_rows = min(dev_rows, situation.most_held_out or dev_rows)
        rows -= dev_rows
    if situation.dev_is_learned:
        dev_rows = 0  # They can choose neither a step nor a temperature.
    flags = {**task_flags(situation, dev_rows), **flags}
    # On a CPU, a narrow network would gain little.
    if situation.has_bfloat16 and (
        situation.has_accelerator or situation.config.hidden_size >= 768
    ):
        flags.setdefault("precision", "bfloat16")
    limit = flags.get("max_seq_length", "auto")
    limit = situation.config.max_position_embeddings if limit == "auto" else int(limit)
    if flags.get("method") == "frozen":
        return Plan(flags, 0, 0)

    can_fuse = situation.can_fuse_attention and situation.config.attention == "full"
    if can_fuse and flags.get("precision") != "float32" and "encoder_dropout" not in flags:
        flags.setdefault("attention_dropout", 0.0)
    flags.setdefault("adam_bias_correction", True)
    flags.setdefault("learning_rate", learning_rate(situation.config, "lora_rank" in flags))
    if "student_layers" in flags and "teacher" in flags and "init_checkpoint" not in flags:
        flags.setdefault("distill_layers", 0.0 if situation.config.is_sparse else 1.0)
    epochs = flags.setdefault("num_train_epochs", num_epochs(rows, situation.config))

    shares = situation.replicas * flags.get("gradient_accumulation_steps", 1)
    batch = flags.setdefault("train_batch_size", math.ceil(batch_size(rows) / shares) * shares)
    length = statistics.mean(min(length, limit) for length in situation.lengths)
    flags.setdefault(
        "gradient_accumulation_steps", _parts(batch // situation.replicas, length, situation)
    )

    is_contrastive = flags.get("method") == "contrastive"
    steps = max(1, int((rows + situation.teachers_rows) / batch * epochs))
    if dev_rows >= _FEWEST_TO_SELECT and not flags.get("folds") and not is_contrastive:
        # Typed epochs do not count here, so that a run can be given more of them and go on.
        usual = rows / batch * num_epochs(rows, situation.config)
        interval = flags.setdefault("eval_steps", math.ceil(usual / _EVALUATIONS))
        flags.setdefault("early_stopping_patience", max(2, math.ceil(usual / interval / 2)))
    return Plan(flags, steps, steps * batch * length)


def dev_fraction(rows: int) -> float:
    """A tenth; but up to a fifth to reach 10 rows, and no more than about 5,000."""
    return 0.0 if rows < 20 else _rounded(min(0.2, max(0.1, 10 / rows), 5000 / rows))


def learning_rate(config: BertConfig, is_low_rank: bool = False) -> float:
    """3e-5 for Base. A narrower or shallower network bears more, and LoRA needs more."""
    rate = 3e-5 * 768 / config.hidden_size * (12 / config.num_hidden_layers) ** 0.5
    return _rounded(min(2e-3, rate * 10 if is_low_rank else rate))


def batch_size(rows: int) -> int:
    return 8 if rows < 200 else 16 if rows < 2000 else 32 if rows < 200_000 else 64


def _parts(windows: int, length: float, situation: Situation) -> int:
    """The fewest equal parts of a replica's batch whose activations take a few GB at most."""
    size = windows * length * situation.config.num_hidden_layers * situation.config.hidden_size
    room = BASE_SIZE * (4096 if situation.has_accelerator else 2048)
    return next(
        (n for n in range(1, windows) if not windows % n and size <= n * room), windows or 1
    )


def _rounded(value: float) -> float:
    return float(f"{value:.0e}")


def _length(situation: Situation) -> int:
    """Padding costs nothing, so only long texts matter. A CPU is spared the longest."""
    usual = sorted(situation.lengths)[int(0.95 * len(situation.lengths))]
    longest = 512 if situation.has_accelerator else 128 if situation.train[0].pair is None else 256
    wanted = min(max(128, math.ceil(usual / 64) * 64), longest)
    return min(wanted, situation.config.max_position_embeddings)


def _classifier_flags(situation: Situation, dev_rows: int) -> Values:
    flags: dict[str, Any] = {"max_seq_length": _length(situation)}
    if not situation.has_head and "prompt" not in situation.typed:
        # BERT's [CLS] was pre-trained to compare two texts, and not to sum one up.
        has_pair_head = (
            situation.train[0].pair is not None and situation.metadata.has_pooler is not False
        )
        pools_mean = situation.config.classifier_pooling == "mean"  # Its own head does that.
        usual = "cls" if has_pair_head or pools_mean else "mean"
        flags["pooling"] = situation.metadata.settings_of("embedding").get("pooling", usual)
    if situation.typed.get("task_name"):
        if not glue.task_named(situation.typed["task_name"]).labels:
            flags["label_type"] = "regression"
    elif "prompt" not in situation.typed:
        found = detect_task.label_flags(situation.train, situation.typed)
        if situation.typed.get("label_type") in (None, found.get("label_type")):
            flags |= found
    label_type = {**flags, **situation.typed}.get("label_type")
    if label_type == "regression":
        scales = "head" not in situation.typed and needs_scaling(
            *labels.mean_and_deviation(situation.train)
        )
        if scales or "label_scale" in situation.metadata.settings_of("classification"):
            flags["scale_labels"] = scales
    elif dev_rows or situation.typed.get("folds"):
        flags["calibrate"] = True
        flags |= _scope_flags(situation, label_type)
    else:
        flags |= _kept_calibration(situation, label_type)
    if situation.typed.get("method") == "contrastive":
        flags |= _embedder_flags(situation, dev_rows)
    if label_type == "multi" and (dev_rows or situation.typed.get("folds")):
        flags["tune_thresholds"] = True
        is_stepwise = situation.typed.get("method") != "frozen"
        if dev_rows >= _FEWEST_TO_SELECT and is_stepwise and not situation.typed.get("folds"):
            flags["best_metric"] = "loss"  # F1 means little until the thresholds are tuned.
    return flags


def _kept_calibration(situation: Situation, label_type: str | None) -> Values:
    """With no rows to calibrate on, a model still answers as the one that it goes on from."""
    stored = situation.metadata.settings_of("classification")
    separator = stored.get("label_separator") if label_type == "multi" else None
    names = {name for row in situation.train for name in labels.parts_of(row, separator)}
    has_other_labels = 2 * len(names.intersection(stored.get("labels", ()))) < len(names)
    if has_other_labels or stored.get("label_type") != (label_type or "single"):
        return {}
    flags = {"calibrate": True} if stored.get("temperature") else {}
    return {**flags, **(_scope_flags(situation, label_type) if stored.get("scope") else {})}


def _scope_flags(situation: Situation, label_type: str | None) -> Values:
    names = {name for row in situation.train for name in labels.parts_of(row, None)}
    has_too_many = label_type != "multi" and len(names) > _MOST_CENTRES
    if situation.typed.keys() & {"prompt", "head"} or has_too_many or not names:
        return {}
    stored = situation.metadata.settings_of("classification")
    keeps_none = "none_label" in stored and label_type != "multi"
    return {"find_scope": True} | ({"none_label": stored["none_label"]} if keeps_none else {})


def needs_scaling(mean: float, deviation: float) -> bool:
    """A new head starts at 0, and in the time of fine-tuning reaches numbers of a few units."""
    return abs(mean) > 5 or not 0.1 <= deviation <= 3


def _tagger_flags(situation: Situation, dev_rows: int) -> Values:
    return {"max_seq_length": _length(situation)}


def _squad_flags(situation: Situation, dev_rows: int) -> Values:
    flags: dict[str, Any] = {"max_seq_length": min(384, situation.config.max_position_embeddings)}
    if not all(example.spans for example in situation.train):
        flags["version_2_with_negative"] = True
    return flags


def _embedder_flags(situation: Situation, dev_rows: int) -> Values:
    """Each row has two texts, and the other rows of its batch are its negatives."""
    rows = len(situation.train)
    shares = situation.replicas * situation.typed.get("gradient_accumulation_steps", 1)
    return {
        "train_batch_size": math.ceil(min(2 * batch_size(rows), 64) / shares) * shares,
        "num_train_epochs": math.ceil(num_epochs(rows, situation.config) / 2),
    }


class TaskRules(NamedTuple):
    """A task, as `bert-tf train` and the recipe know it."""

    command: str
    models: default_models.ByLanguage
    flags: Callable[[Situation, int], Values]  # The task's own, given the number of dev rows.
    dev_flag: str = "dev_file"
    candidates: Mapping[str, Mapping[str, float]] = {}  # The models of its search, by language.


RULES = {
    "classifier": TaskRules(
        "run_classifier",
        default_models.FOR_TEXTS,
        _classifier_flags,
        candidates=default_models.FOR_FEW_TEXTS,
    ),
    "embedder": TaskRules("run_embedder", default_models.FOR_VECTORS, _embedder_flags),
    "tagger": TaskRules("run_tagger", default_models.FOR_WORDS, _tagger_flags),
    "squad": TaskRules(
        "run_squad",
        default_models.FOR_ANSWERS,
        _squad_flags,
        "predict_file",
    ),
}
