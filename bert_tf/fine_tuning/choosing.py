"""Reads a command's rows first, where they are to choose its model or its other flags."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.folder import open_weights
from bert_tf.fine_tuning.reading import read_texts
from bert_tf.runtime.devices import connect_unannounced
from bert_tf.tasks.task import Examples
from bert_tf.training.job import Start
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.train import open_start, task_flags
from bert_tf.tuning import auto, auto_recipe


class Choice(NamedTuple):
    flags: dict[str, Any]  # The typed ones too.
    examples: Mapping[str, Examples]
    start: Start | None = None
    note: str = ""  # How long the run will be.


def by_auto_recipe(
    rules: auto.TaskRules,
    typed: Mapping[str, Any],
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples],
) -> Choice:
    devices = connect_unannounced(options.devices, {})
    start = open_start(options)
    remedy = f"use {rules.command} without --recipe"
    examples = read_texts(options, task_flags(options, start), in_memory, remedy)
    if not typed.keys() & {"init_checkpoint", "bert_config_file", "vocab_file", "teacher"}:
        name = auto_recipe.default_model(rules, typed, examples["train"], devices)
        typed = {**typed, "init_checkpoint": name}
        start = Start(dataclasses.replace(start.model, init_checkpoint=name))
    weights = open_weights(start.model)
    flags, note = auto_recipe.choose_flags(
        rules, options.task_name, typed, examples, weights, start.teacher, devices
    )
    return Choice(flags, examples, start._replace(weights=weights), note)


def sentence_model(
    typed: Mapping[str, Any], options: FineTuneOptions, in_memory: Mapping[str, Examples]
) -> Choice:
    """The default one for the language of the texts."""
    examples = read_texts(options, options.task, in_memory, "name a model in --init_checkpoint")
    rows = examples.get("train") or examples["dev"]
    name = default_models.for_vectors(text for row in rows for text in (row.text, row.pair or ""))
    return Choice({**typed, "init_checkpoint": name}, examples)
