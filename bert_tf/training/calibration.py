"""What is fitted after training, on held-out rows: temperature, thresholds, and what is sure."""

import dataclasses
from collections.abc import Sequence

from absl import logging

from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.metadata import RunRecord
from bert_tf.errors import UserError
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.table import can_fit, scoring_of
from bert_tf.tasks.task import Answered, Task
from bert_tf.training.job import Job
from bert_tf.training.options import FineTuneOptions


def asked_for(options: FineTuneOptions) -> Calibration:
    recipes = options.recipes
    asked = Calibration(
        tune_thresholds=recipes.imbalance.tune_thresholds, **vars(recipes.confidence)
    )
    needs_scope = options.trains and "none_label" in options.task
    return asked._replace(find_scope=asked.find_scope or needs_scope)


def check(job: Job) -> None:
    """Refuses, before training, what cannot be fitted."""
    asked = [name for name, value in asked_for(job.options)._asdict().items() if value]
    if not asked:
        return
    flag = f"--{asked[0]}"
    if asked[0] == "find_scope" and "none_label" in job.options.task:
        flag = "--none_label"
    if "find_scope" in asked and not can_fit(job.task):
        raise UserError("--find_scope does not go with --prompt or --head. Drop one of them.")
    if "find_scope" in asked and not job.options.trains:
        raise UserError("--find_scope needs the training rows. Add it to the command that trained.")
    dev = job.splits.get("dev")
    has_folds = bool(job.options.recipes.repeats.folds)
    if not job.task.has_classes:
        raise UserError(f"{flag} needs classes, and this task learns a number. Drop it.")
    if not (dev or has_folds or _as_at_start(job, job.task)):
        raise UserError(f"{flag} needs dev rows. Give --dev_file, --dev_fraction or --folds.")
    if dev and not has_folds and job.learned_count(dev.examples):
        raise UserError(
            f"{flag} needs rows that the model has not learned, and all those of "
            f"{dev.examples[0].file} are training rows. Give other rows, or --folds."
        )
    if not (job.options.trains or job.run.metadata.task):
        raise UserError(f"{flag} is stored with the model. Name its folder in --output_dir.")


def calibrate(job: Job, task: Task, held_out: Sequence[Answered]) -> Task:
    """The task with its fitted settings, which the run's folder then stores."""
    classes = {name for part in held_out for row in part.examples for name in task.classes_of(row)}
    kept = None
    if 2 * len(classes) < len(task.record().settings["labels"]):
        kept = _as_at_start(job, task)
    if kept:
        logging.info(
            "Too few classes have new rows to calibrate on, so the model keeps the calibration of "
            "the one that it started from. For a new one, give --dev_file."
        )
    task = kept or scoring_of(task).calibrated(held_out, asked_for(job.options))
    if job.devices.writes:
        for line in scoring_of(task).calibration_notes():
            logging.info("%s", line)
        stored = job.run.metadata
        # The dev rows come last, if they are among them.
        rows = None if kept else digest_of(held_out[-1].examples)
        record = dataclasses.replace(stored.run or RunRecord(), tuned_on=rows)
        job.run.store(dataclasses.replace(stored, task=task.record(), run=record))
    return task


def _as_at_start(job: Job, task: Task) -> Task | None:
    """A model that goes on from another has learned most of its rows, and can hold out few."""
    start = job.start.weights
    if not (job.options.trains and start):
        return None
    earlier = start.metadata.settings_of(task.name)
    return scoring_of(task).calibrated_like(earlier, asked_for(job.options))
