"""What is fitted after training, on held-out rows: temperature, thresholds, and what is sure."""

import dataclasses
from collections.abc import Sequence

from absl import logging

from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.metadata import RunRecord
from bert_tf.errors import UserError
from bert_tf.tasks.scoring import Calibration
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Answered, Task
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.run import Run


def asked_for(options: FineTuneOptions) -> Calibration:
    recipes = options.recipes
    return Calibration(
        tune_thresholds=recipes.imbalance.tune_thresholds, **vars(recipes.confidence)
    )


def wanted(
    options: FineTuneOptions, task: Task, dev: EncodedSplit | None, learned_in_dev: int, run: Run
) -> Calibration:
    """Checks, before training, that it can be done."""
    recipes, tuning = options.recipes, asked_for(options)
    for flag in (f"--{name}" for name, value in tuning._asdict().items() if value):
        if not task.has_classes:
            raise UserError(f"{flag} needs classes, and this task learns a number. Drop it.")
        if not (dev or recipes.repeats.folds):
            raise UserError(f"{flag} needs dev rows. Give --dev_file, --dev_fraction or --folds.")
        if dev and learned_in_dev and not recipes.repeats.folds:
            raise UserError(
                f"{flag} needs rows that the model has not learned, and all those of "
                f"{dev.examples[0].file} are training rows. Give other rows, or --folds."
            )
        if not (options.trains or run.metadata.task):
            raise UserError(f"{flag} is stored with the model. Name its folder in --output_dir.")
    return tuning


def tune(
    task: Task, held_out: Sequence[Answered], tuning: Calibration, run: Run, stores: bool
) -> Task:
    task = scoring_of(task).calibrated(held_out, tuning)
    if stores:
        for line in scoring_of(task).calibration_notes():
            logging.info("%s", line)
        rows = digest_of(example for part in held_out for example in part.examples)
        record = dataclasses.replace(run.metadata.run or RunRecord(), tuned_on=rows)
        run.store(dataclasses.replace(run.metadata, task=task.record(), run=record))
    return task
