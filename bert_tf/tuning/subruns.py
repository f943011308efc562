"""A fold or a trial is a run of its own, in a folder inside the output folder."""

import dataclasses
import os
from collections.abc import Callable, Mapping

from bert_tf.errors import UserError
from bert_tf.tasks.task import Examples
from bert_tf.training.history import History
from bert_tf.training.job import Job, Trained
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import ConfidenceOptions, RepeatOptions
from bert_tf.training.run import is_inside
from bert_tf.training.train import train

_FROM_ALL_ROWS = ("labels", "label_type", "label_separator", "max_seq_length")


def check(options: FineTuneOptions) -> None:
    start = options.model.init_checkpoint
    for flag in options.recipes.repeats.non_default():
        if not options.trains:
            raise UserError(f"--{flag} trains several models. Add --do_train, or drop it.")
        if start and is_inside(start, str(options.run.output_dir)):
            raise UserError(
                f"--{flag} starts each model afresh, and {start} is this run itself. Give the "
                "--init_checkpoint that it started from."
            )
    if options.recipes.repeats.folds and options.recipes.distillation.teacher:
        raise UserError(
            "--folds does not go with --teacher, which may know the held-out rows. Drop one."
        )


def train_inside(
    job: Job,
    name: str,
    examples: Mapping[str, Examples],
    watch: Callable[[History], None] | None = None,
) -> Trained:
    """Trains on these examples with the job's options, in the folder `name` inside the job's."""
    if job.devices.writes:
        job.run.files.claim_nested(name)
    if job.learns_unlabelled:
        examples = {**examples, "unlabelled": job.splits["unlabelled"].examples}
    return train(examples, _options_of(job, name), job.devices, job.start, watch)


def _options_of(job: Job, name: str) -> FineTuneOptions:
    """It holds out and calibrates nothing. It knows every label, though its rows may lack some."""
    whole = job.options
    settings = job.task.record().settings
    shared = {key: settings[key] for key in _FROM_ALL_ROWS if settings.get(key)}
    folder = os.path.join(str(whole.run.output_dir), name)
    imbalance = dataclasses.replace(whole.recipes.imbalance, tune_thresholds=False)
    return dataclasses.replace(
        whole,
        task={**whole.task, **shared},
        files=dataclasses.replace(whole.files, dev_fraction=0.0),
        run=dataclasses.replace(whole.run, output_dir=folder),
        recipes=whole.recipes._replace(
            imbalance=imbalance, confidence=ConfidenceOptions(), repeats=RepeatOptions()
        ),
    )
