"""Reads a command's rows first, where they are to choose its model or its other flags."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from absl import logging

from bert_tf.checkpoints import default_models
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import keys_of
from bert_tf.checkpoints.locate import newest_checkpoint
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.fine_tuning.reading import read_texts
from bert_tf.quiet import without_log
from bert_tf.runtime.devices import Devices, connect_unannounced
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.table import TRAINABLE, has_head, reading_of
from bert_tf.tasks.task import Examples
from bert_tf.training.job import Start
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.train import open_start, task_flags
from bert_tf.tuning import auto, auto_recipe, selection
from bert_tf.tuning.allowance import Allowance
from bert_tf.tuning.auto import Values
from bert_tf.tuning.selected import Selected
from bert_tf.tuning.selection import Selection

BuildOptions = Callable[[Values], FineTuneOptions]
_OF_A_MODEL = {"init_checkpoint", "bert_config_file", "vocab_file", "teacher"}


class Choice(NamedTuple):
    options: FineTuneOptions
    examples: Mapping[str, Examples]
    start: Start | None = None
    # The search that is to replace these options, or the one that has chosen them.
    search: Selection | Selected | None = None


def by_auto_recipe(
    rules: auto.TaskRules,
    typed: Values,
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples],
    build: BuildOptions,
) -> Choice:
    devices = connect_unannounced(options.devices, {})
    start = open_start(options)
    remedy = f"use {rules.command} without --recipe"
    examples = read_texts(options, task_flags(options, start), in_memory, remedy)
    recipe = _Recipe(rules, options.task_name, typed, start.teacher, devices, build)

    folder = str(options.run.output_dir)
    resumes = not options.run.overwrite and bool(newest_checkpoint(folder))
    selected = Selected.read(folder) if resumes else None
    if selected:
        return _as_selected(selected, recipe, start, examples, folder)

    obstacle = "is not for a run that has begun without it" if resumes else None
    obstacle = obstacle or _obstacle_to_search(recipe, examples["train"])
    if not obstacle:
        named = typed.get("init_checkpoint")
        models = {named: 1.0} if named else auto_recipe.default_candidates(rules, examples["train"])
        start = _opened(start, next(iter(models)))
        choice = _with_search(recipe, models, start, examples, options)
        if choice:
            return choice
        obstacle = "cannot cross-validate this model on these rows, or not in that time"
    if "time_budget" in typed:
        raise UserError(
            f"--time_budget, which bounds a search among candidates, {obstacle}. Drop it."
        )

    flags = {}
    if not typed.keys() & _OF_A_MODEL:
        flags["init_checkpoint"] = auto_recipe.default_model(
            rules, typed, examples["train"], devices
        )
    start = _opened(start, flags.get("init_checkpoint"))
    assert start.weights
    return Choice(recipe.options(flags, examples, start.weights), examples, start)


def sentence_model(
    typed: Values, options: FineTuneOptions, in_memory: Mapping[str, Examples], build: BuildOptions
) -> Choice:
    """The default one for the language of the texts."""
    examples = read_texts(options, options.task, in_memory, "name a model in --init_checkpoint")
    rows = examples.get("train") or examples["dev"]
    name = default_models.for_vectors(text for row in rows for text in (row.text, row.pair or ""))
    return Choice(build({**typed, "init_checkpoint": name}), examples)


@dataclasses.dataclass(frozen=True)
class _Recipe:
    rules: auto.TaskRules
    task_name: str
    typed: Values
    teacher: SavedWeights | None
    devices: Devices
    build: BuildOptions

    def plan(
        self, flags: Values, examples: Mapping[str, Examples], weights: SavedWeights
    ) -> auto.Plan:
        given: dict[str, Any] = {**flags, **self.typed}
        given.pop("time_budget", None)
        return auto_recipe.plan(
            self.rules, self.task_name, given, examples, weights, self.teacher, self.devices
        )

    def options(
        self, flags: Values, examples: Mapping[str, Examples], weights: SavedWeights
    ) -> FineTuneOptions:
        """With these flags, the typed ones, and those that the rules give for the rest."""
        plan = self.plan(flags, examples, weights)
        return dataclasses.replace(self.build(plan.flags), is_by_recipe=True)


def _opened(start: Start, name: str | None) -> Start:
    model = dataclasses.replace(start.model, init_checkpoint=name or start.model.init_checkpoint)
    if start.weights and model == start.model:
        return start
    return Start(model, open_weights(model), start.teacher)


def _obstacle_to_search(recipe: _Recipe, train: Examples) -> str | None:
    """Why the rules alone must choose, if they must."""
    typed = recipe.typed
    if not recipe.rules.candidates:
        return "is for classifiers"
    fixed = typed.keys() & auto.SETTLING_FLAGS
    if fixed:
        return f"does not go with --{min(fixed)}"
    if typed.get("method", "frozen") != "frozen":
        return f"does not go with --method={typed['method']}"
    if typed.keys() & _OF_A_MODEL and "init_checkpoint" not in typed:
        return "needs a pre-trained model"
    if len(train) > selection.MOST_ROWS:
        return f"is for {selection.MOST_ROWS:,} rows at most"
    if recipe.devices.hosts > 1 or not recipe.devices.writes:
        return "needs a single host"
    return None


def _with_search(
    recipe: _Recipe,
    models: Mapping[str, float],
    start: Start,
    examples: Mapping[str, Examples],
    options: FineTuneOptions,
) -> Choice | None:
    """None if the search could not measure fine-tuning where that is likely to be needed."""
    weights, typed, train = start.weights, recipe.typed, examples["train"]
    assert weights
    task_type = TRAINABLE[recipe.task_name]
    with without_log():
        plan = recipe.plan({}, examples, weights)
        given = {**task_type.own(plan.flags), **options.task}
        task = reading_of(task_type).resolve(weights, given, train)
    learned = learned_by(weights, task, examples)
    kept = learned | selection.never_held_out(task, train)
    rows = len(
        np.setdiff1d(keys_of((e for e in train if not e.is_made), task.what_is_learned), kept.keys)
    )
    has_too_many_labels = len(task.record().settings["labels"]) > selection.MOST_LABELS
    was_trained = has_head(task_type, weights, {})
    if has_too_many_labels or not learned.is_complete:
        return None
    if was_trained and rows < selection.FEWEST_TO_HOLD_OUT:
        return None

    is_for_sentences = was_trained or weights.metadata.settings_of(Embedding.name)
    has_good_vectors = bool(is_for_sentences and not task.takes_pairs)
    if not has_good_vectors and "method" not in typed:
        time = Allowance(typed.get("time_budget"), len(train))
        seconds = auto_recipe.seconds_of(plan, weights.config, recipe.devices, time)
        # Half of the epochs still show whether fine-tuning is better.
        if (
            rows < selection.FEWEST_TO_HOLD_OUT
            or selection.seconds_to_measure(seconds / 2) > time.seconds
        ):
            return None
    if task.takes_pairs:  # A frozen encoder says little of a pair, however large it is.
        models = dict([next(iter(models.items()))])
    fold_count = selection.FOLDS if rows >= selection.FEWEST_TO_HOLD_OUT else 0
    flags = selection.frozen_flags(next(iter(models)), typed.get("folds", fold_count))
    search = Selection(models, has_good_vectors, typed, recipe.options)
    return Choice(recipe.options(flags, examples, weights), examples, start, search)


def _as_selected(
    selected: Selected, recipe: _Recipe, start: Start, examples: Mapping[str, Examples], folder: str
) -> Choice:
    """The run goes on with its winner. If a flag changes that one, its folds are trained anew."""
    typed = recipe.typed
    if typed.get("time_budget", selected.time_budget) != selected.time_budget:
        raise UserError(
            f"{folder} holds a run with another --time_budget. Add --overwrite to start afresh, or "
            "use a new --output_dir."
        )
    logging.info("Going on with the candidate that was chosen for %s.", folder)
    start = _opened(start, typed.get("init_checkpoint", selected.flags["init_checkpoint"]))
    assert start.weights
    options = recipe.options(selected.flags, examples, start.weights)
    same_flags = selected.flags.keys() - {"init_checkpoint"}  # The run itself checks that one.
    is_same = selected.has_outputs_for(options) and all(
        typed.get(name, selected.flags[name]) == selected.flags[name] for name in same_flags
    )
    return Choice(options, examples, start, selected if is_same else None)
