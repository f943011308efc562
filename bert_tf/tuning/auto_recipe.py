"""The auto recipe: from examples, a model and the devices to flags. `auto.py` has its rules."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.model.config import BertConfig
from bert_tf.runtime import capacity, peak
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import TRAINABLE, has_head
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.languages import language_of
from bert_tf.training import held_out, supervised
from bert_tf.training.job import Job
from bert_tf.tuning import auto
from bert_tf.tuning.allowance import Allowance

_SAMPLE_ROWS = 1000


def default_model(
    rules: auto.TaskRules, typed: Mapping[str, Any], train: Examples, devices: Devices
) -> str:
    models = default_models.FOR_MASKS if "prompt" in typed else rules.models
    texts = (text for example in train for text in (example.text, example.pair or ""))
    return default_models.choose(models, texts, devices.has_accelerator)


def default_candidates(rules: auto.TaskRules, train: Examples) -> Mapping[str, float]:
    language = language_of(text for row in train for text in (row.text, row.pair or ""))
    return rules.candidates.get(language, rules.candidates[""])


def plan(
    rules: auto.TaskRules,
    task_name: str,
    typed: Mapping[str, Any],
    examples: Mapping[str, Examples],
    weights: SavedWeights,
    teacher: SavedWeights | None,
    devices: Devices,
) -> auto.Plan:
    situation = _situation(TRAINABLE[task_name], typed, examples, weights, teacher, devices)
    has_no_dev = situation.most_held_out == 0 and not situation.dev_rows
    if has_no_dev and not typed.keys() & {"dev_fraction", "folds"}:
        logging.info(
            "No rows are held out, since the starting model has learned them, or may have. For a "
            "score, give new rows in --dev_file."
        )
    found = auto.plan(situation, rules.flags)
    if typed.get("do_train") and (situation.dev_rows or found.flags["dev_fraction"]):
        found.flags.setdefault("do_eval", True)
    return found


def seconds_of(plan: auto.Plan, config: BertConfig, devices: Devices, time: Allowance) -> float:
    planned = dataclasses.replace(devices, precision=plan.flags.get("precision", devices.precision))
    return time.to_train(config, plan.steps, plan.tokens, planned)


def expected_length(job: Job, runs: float) -> str:
    """In a sentence. `runs` counts the job itself, and the share of it that each fold trains."""
    steps, tokens = (runs * value for value in supervised.length_of(job))
    seconds = capacity.training_seconds(
        job.run.weights.config, round(steps), tokens, job.devices, peak.operations_a_second
    )
    return f"{round(steps):,} steps at most. {_expected_time(seconds)}"


def _situation(
    task_type: type[Task],
    typed: Mapping[str, Any],
    examples: Mapping[str, Examples],
    weights: SavedWeights,
    teacher: SavedWeights | None,
    devices: Devices,
) -> auto.Situation:
    train, dev = examples["train"], examples.get("dev", ())
    fraction = typed.get("dev_fraction", auto.dev_fraction(len(train)))
    learned = learned_by(weights, task_type, examples, fraction)
    learned |= learned_by(teacher, task_type, examples, fraction)
    keys = keys_of(train, task_type.what_is_learned)
    is_learned = (learned | LearnedRows(keys)).among(dev, task_type.what_is_learned)
    sample = itertools.islice(train, 0, None, -(-len(train) // _SAMPLE_ROWS))
    encode = weights.require_tokenizer().encode
    return auto.Situation(
        train=train,
        dev_rows=len(dev),
        lengths=[len(encode(row.text)) + len(encode(row.pair or "")) + 3 for row in sample],
        config=weights.config,
        metadata=weights.metadata,
        has_head=has_head(task_type, weights, {}),
        has_accelerator=devices.has_accelerator,
        replicas=devices.replicas,
        typed=typed,
        has_bfloat16=devices.is_made_for_bfloat16
        if devices.has_accelerator
        else capacity.cpu_has_bfloat16(),
        can_fuse_attention=devices.can_fuse_attention,
        dev_is_learned=bool(dev and is_learned.all()),
        most_held_out=held_out.most_rows(keys, fraction, learned),
        teachers_rows=len(examples.get("unlabelled", ())) if teacher else 0,
    )


def _expected_time(seconds: float | None) -> str:
    if seconds is None:
        return "The progress bar gives the time that is left, once the step is compiled."
    if seconds < 90:
        return "They should take a minute or less."
    amount = f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
    return f"They should take about {amount}."
