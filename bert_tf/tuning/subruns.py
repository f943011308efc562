"""A fold or a trial is a run of its own, in a folder inside the output folder."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.task import Examples, Task
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.history import History
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes.options import ConfidenceOptions, RepeatOptions
from bert_tf.training.run import is_inside
from bert_tf.training.run_folder import RunFolder

_FROM_ALL_ROWS = ("labels", "label_type", "label_separator", "max_seq_length")


class FineTune(Protocol):
    def __call__(
        self,
        options: FineTuneOptions,
        in_memory: Mapping[str, Examples],
        *,
        watch: Callable[[History], None] | None = ...,
    ) -> Evaluator: ...


class Parts(NamedTuple):
    """Trains them."""

    fine_tune: FineTune
    folder: RunFolder
    devices: Devices

    def train(
        self,
        name: str,
        whole: FineTuneOptions,
        task: Task,
        rows: Mapping[str, Examples],
        watch: Callable[[History], None] | None = None,
    ) -> Evaluator:
        if self.devices.writes:
            self.folder.claim_nested(name)
        return self.fine_tune(options_of(name, whole, task), rows, watch=watch)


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


def options_of(name: str, whole: FineTuneOptions, task: Task) -> FineTuneOptions:
    """It reads no file and tunes nothing. It knows every label, though its rows may lack some."""
    settings, folder = task.record().settings, os.path.join(str(whole.run.output_dir), name)
    imbalance = dataclasses.replace(whole.recipes.imbalance, tune_thresholds=False)
    return dataclasses.replace(
        whole,
        task={**whole.task, **{n: settings[n] for n in _FROM_ALL_ROWS if settings.get(n)}},
        splits=(),
        files=dataclasses.replace(whole.files, dev_fraction=0.0),
        run=dataclasses.replace(whole.run, output_dir=folder),
        recipes=whole.recipes._replace(
            imbalance=imbalance, confidence=ConfidenceOptions(), repeats=RepeatOptions()
        ),
        export=ExportOptions(),
    )
