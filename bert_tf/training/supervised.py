"""Trains a job's task on its encoded examples."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf.batching import batches
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.tensors import restore
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.table import can_fit, learning_of, scoring_of
from bert_tf.tasks.task import Answered
from bert_tf.text.windows import count
from bert_tf.training import initial_scores
from bert_tf.training.epochs import warn_of_few_steps
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.head_fit import HeadFit
from bert_tf.training.job import Job, Trained
from bert_tf.training.options import Schedule
from bert_tf.training.recipes.compose import TrainingData, compose
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.starting import has_trained_head, kept_labels, starting_model
from bert_tf.training.trainer import Trainer, batch_layout
from bert_tf.training.used_rows import used_rows


def fit(job: Job) -> Trained:
    options, devices, run, task = job.options, job.devices, job.run, job.task
    stopping = Stopping.of(options.recipes.stopping, scoring_of(task).metrics)
    batch_layout(options.training.train, devices)  # It refuses a batch that cannot be divided.
    data = TrainingData(job)
    schedule = _schedule(job, data)
    record = run_record(job, {"steps": schedule.steps}, stopping.metric)
    run.check_resumable(Metadata(task.record(), record))

    evaluator = starting_model(job)
    model = evaluator.model
    if not run.resumes and _starts_from_fitted_head(job):
        HeadFit(job, lambda: evaluator, job.start.vectors).assign_to_go_on()
    _warn_of_weak_settings(job, schedule, data)
    on_dev: Answered | None = None

    def score() -> dict[str, float]:
        nonlocal on_dev
        on_dev = None  # Frees the last outputs, which can be large.
        on_dev = evaluator.answer(job.splits["dev"])
        return evaluator.scores(on_dev)

    if run.resumes and stopping.metric:
        run.catch_up(schedule, score, stopping, devices.writes)
    if not stopping.is_over(run.history) and run.has_steps_left(schedule, "num_train_epochs"):
        trainer = _trainer(job, model, data, schedule)
        run.train(trainer, record, score if "dev" in job.splits else None, stopping)
    else:
        evaluator = as_finished(job, evaluator)

    if stopping.is_over(run.history):
        logging.info("Stopped early at step %d: %s no longer improved.", run.step, stopping.metric)
    best = stopping.best(run.history)
    if not best or best == run.step:
        return Trained(evaluator, run.step, on_dev)
    logging.info("Keeping the model of step %d, the best by %s.", best, stopping.metric)
    prefix = bundle.step_prefix(run.folder, best)
    restore(evaluator.model.named_weights(), bundle.Checkpoint(prefix), prefix)
    return Trained(evaluator, best)


def as_finished(job: Job, model: Evaluator) -> Evaluator:
    """With what was fitted after the run had ended, such as its temperature."""
    stored = job.run.metadata.task
    if not stored:
        return model
    given = {name: value for name, value in job.task.record().settings.items() if value is not None}
    return model.for_task(job.task.of({**stored.settings, **given}))


def length_of(job: Job) -> tuple[int, float]:
    """The most steps that `fit` makes, and the tokens in all of them."""
    data = TrainingData(job)
    steps = _schedule(job, data).steps
    texts = len(data) / _epoch_size(job, data)  # An embedder's row has several.
    return steps, steps * job.options.training.train.train_batch_size * texts * data.mean_length


def _epoch_size(job: Job, data: TrainingData) -> int:
    counts_examples = learning_of(job.task).epochs_count_examples
    return len(job.splits["train"].examples) if counts_examples else len(data)


def _schedule(job: Job, data: TrainingData) -> Schedule:
    train, epochs, _ = job.options.training
    schedule = Schedule.of_epochs(_epoch_size(job, data), train.train_batch_size, epochs)
    eval_steps = job.options.recipes.stopping.eval_steps
    return dataclasses.replace(schedule, evaluation_steps=eval_steps) if eval_steps else schedule


def run_record(job: Job, length: Mapping[str, Any], best_metric: str | None = None) -> RunRecord:
    """All that decides the weights, and so must stay the same when the run resumes."""
    train, epochs, table = job.options.training
    recipes = job.options.recipes
    keys: dict[str, Any] = {}
    for group in (train, epochs, *recipes):
        keys |= group.resume_keys()
    keys |= {**length, "precision": job.devices.precision}
    if job.learns_unlabelled:
        keys["unlabelled data"] = digest_of(job.splits["unlabelled"].examples)
    if job.start.teacher:
        stored = job.run.metadata.run
        recorded = (stored.options or {}).get("teacher") if stored else None
        keys["teacher"] = job.start.teacher.fingerprint_like(recorded)
    if best_metric:  # The dev rows then choose the model.
        keys["dev data"] = digest_of(job.splits["dev"].examples)
        keys["eval_steps"] = recipes.stopping.eval_steps
    return RunRecord(
        data=digest_of(job.splits["train"].examples),
        columns=dataclasses.asdict(table),
        best_metric=best_metric,
        options=json.loads(json.dumps(keys)),  # As the folder will give them back.
    )


def _starts_from_fitted_head(job: Job) -> bool:
    """New classes always do: at the rates of fine-tuning, they would not catch up with the old."""
    has_new_classes = bool(kept_labels(job)) and can_fit(job.task)
    return has_new_classes or job.options.recipes.method.method == "head_first"


def _warn_of_weak_settings(job: Job, schedule: Schedule, data: TrainingData) -> None:
    train, epochs, _ = job.options.training
    if not (has_trained_head(job) or _starts_from_fitted_head(job)):
        rows, config = _epoch_size(job, data), job.run.weights.config
        warn_of_few_steps(schedule.steps, epochs.num_train_epochs, rows, config)
    if job.options.recipes.rates.lora_rank and train.learning_rate < 1e-4:
        logging.warning("LoRA learns little at this learning rate. Try --learning_rate=3e-4.")


def _trainer(job: Job, model: TaskModel, data: TrainingData, schedule: Schedule) -> Trainer:
    """With all of its batches planned, from the run's step on."""
    devices, run, recipes = job.devices, job.run, job.options.recipes
    options = job.options.training.train
    learning = learning_of(job.task)
    windows, width = learning.training_rows(
        job.splits["train"].examples,
        data.windows(devices, options.train_batch_size),
        options.seed,
        recipes.negatives.hard_negatives,
        functools.partial(initial_scores.answers_to_train, job),
    )
    layout = batch_layout(options, devices)
    plan = batches.shuffled_plan(count(windows) // width, layout, schedule.steps, options.seed)
    plan = batches.of_rows(plan, width)
    shape = batches.fixed_shape(windows, plan, job.task.max_seq_length) if devices.static else None
    feed = functools.partial(batches.planned_batches, windows, plan[run.step :], shape)
    with devices.scope():
        changes = compose(learning, model, job.start.teacher, schedule, recipes, options.seed)
    used = used_rows(model, windows, run.weights.tensors if run.resumes else {}, devices)
    changes = changes._replace(used_rows=used)
    return Trainer(model, learning, feed, schedule, options, devices, changes)
