"""Trains a job's task on its encoded examples."""

import dataclasses
import functools
import json
from typing import Any

from absl import logging

from bert_tf.batching import batches
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.tensors import restore
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.table import head_mismatch, learning_of, new_weights, scoring_of
from bert_tf.tasks.task import Answered
from bert_tf.text.windows import count
from bert_tf.training import initial_scores
from bert_tf.training.epochs import warn_of_few_steps
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job, Trained
from bert_tf.training.options import Schedule
from bert_tf.training.recipes.compose import TrainingData, compose
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.trainer import Trainer, batch_layout
from bert_tf.training.used_rows import used_rows


def fit(job: Job) -> Trained:
    options, devices, run, task = job.options, job.devices, job.run, job.task
    stopping = Stopping.of(options.recipes.stopping, scoring_of(task).metrics)
    batch_layout(options.training.train, devices)  # It refuses a batch that cannot be divided.
    data = TrainingData(job)
    epoch_size = len(job.splits["train"].examples)
    if not learning_of(task).epochs_count_examples:
        epoch_size = len(data)
    schedule = _schedule(job, epoch_size)
    record = _record(job, schedule, stopping, data)
    run.check_resumable(Metadata(task.record(), record))

    model = _build_model(job, schedule, epoch_size)
    evaluator = Evaluator(task, Runner(model, devices), options.run.eval_batch_size)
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
    elif run.metadata.task:  # A finished run may have been calibrated since.
        evaluator = dataclasses.replace(evaluator, task=task.of(run.metadata.task.settings))

    if stopping.is_over(run.history):
        logging.info("Stopped early at step %d: %s no longer improved.", run.step, stopping.metric)
    best = stopping.best(run.history)
    if not best or best == run.step:
        return Trained(evaluator, run.step, on_dev)
    logging.info("Keeping the model of step %d, the best by %s.", best, stopping.metric)
    prefix = bundle.step_prefix(run.folder, best)
    restore(model.named_weights(), bundle.Checkpoint(prefix), prefix)
    return Trained(evaluator, best)


def _schedule(job: Job, epoch_size: int) -> Schedule:
    train, epochs, _ = job.options.training
    schedule = Schedule.of_epochs(epoch_size, train.train_batch_size, epochs)
    eval_steps = job.options.recipes.stopping.eval_steps
    return dataclasses.replace(schedule, evaluation_steps=eval_steps) if eval_steps else schedule


def _record(job: Job, schedule: Schedule, stopping: Stopping, data: TrainingData) -> RunRecord:
    """All that decides the weights, and so must stay the same when the run resumes."""
    train, epochs, table = job.options.training
    keys: dict[str, Any] = {}
    for group in (train, epochs, *job.options.recipes):
        keys |= group.resume_keys()
    keys |= {"steps": schedule.steps, "precision": job.devices.precision, **data.sources}
    if job.start.teacher:
        stored = job.run.metadata.run
        recorded = (stored.options or {}).get("teacher") if stored else None
        keys["teacher"] = job.start.teacher.fingerprint_like(recorded)
    if stopping.metric:  # The dev rows then choose the model.
        keys["dev data"] = digest_of(job.splits["dev"].examples)
        keys["eval_steps"] = job.options.recipes.stopping.eval_steps
    return RunRecord(
        data=digest_of(job.splits["train"].examples),
        columns=dataclasses.asdict(table),
        best_metric=stopping.metric,
        options=json.loads(json.dumps(keys)),  # As the folder will give them back.
    )


def _build_model(job: Job, schedule: Schedule, epoch_size: int) -> TaskModel:
    run, task = job.run, job.task
    train, epochs, _ = job.options.training
    mismatch = head_mismatch(task, run.weights) if run.resumes else None
    if mismatch:
        run.refuse(f"that {mismatch}")
    fresh = () if run.resumes else new_weights(task, run.weights)
    if fresh:
        warn_of_few_steps(schedule.steps, epochs.num_train_epochs, epoch_size, run.weights.config)
    if job.options.recipes.rates.lora_rank and train.learning_rate < 1e-4:
        logging.warning("LoRA learns little at this learning rate. Try --learning_rate=3e-4.")
    return build_model(
        run.weights,
        learning_of(task),
        job.devices,
        fresh,
        train.seed,
        train.recompute_activations,
        trains=not run.resumes,
    )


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
