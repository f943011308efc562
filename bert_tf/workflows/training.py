"""Trains in an output folder: what fine-tuning and pre-training share."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from absl import logging

from bert_tf.data.batches import Split
from bert_tf.errors import UserError
from bert_tf.model import checkpoint, folder
from bert_tf.tasks.task import describe
from bert_tf.training import loop, run_folder
from bert_tf.training.history import History
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.run_folder import Start
from bert_tf.training.trainer import Trainer
from bert_tf.workflows import dry_run


def split_batch(options: TrainOptions, replicas: int) -> Split:
    groups = options.gradient_accumulation_steps
    windows, rest = divmod(options.train_batch_size, replicas * groups)
    if rest:
        raise UserError(
            f"--train_batch_size={options.train_batch_size} cannot be shared evenly by {replicas} "
            f"replicas × {groups} accumulation steps. Use a multiple of {replicas * groups}."
        )
    return Split(replicas, groups, windows)


def has_steps_left(start: Start, schedule: Schedule, output_dir: str, more_flag: str) -> bool:
    if start.step >= schedule.steps:
        logging.warning(
            f"{output_dir} is already at step {start.step}, so nothing is left to train. To go on, "
            f"raise --{more_flag}, or use a new --output_dir with --init_checkpoint={output_dir}."
        )
    return start.step < schedule.steps


def train_in_folder(
    output_dir: str,
    start: Start,
    trainer: Trainer,
    notes: dict[str, Any],
    evaluate: Callable[[], loop.Scores] | None,
    stopping: Stopping = Stopping(),  # noqa: B008  It cannot change.
) -> History:
    """`notes` describe the run's data. They are stored beside the task."""
    devices, is_chief = trainer.devices, trainer.devices.is_chief
    history, saved = History.read(output_dir, until=start.step), {start.step}
    if devices.rehearsed_cores:
        dry_run.rehearse("Training", trainer.replica_step, trainer.feed, trainer.model, devices)
        return history
    if not devices.agree_on(start.step):
        raise UserError(
            f"The workers see different steps in {output_dir}. Put it on shared storage."
        )
    with run_folder.claim(output_dir) if is_chief else contextlib.nullcontext() as check_claim:
        if start.resumes:
            trainer.resume(start.source)
            logging.info("Resuming at step %d.", start.step)
        run = {"initial_weights": start.initial_weights, "best_metric": stopping.metric, **notes}
        if is_chief:
            folder.describe(
                output_dir, start.source, {"task": describe(trainer.objective), "run": run}
            )

        def save(step: int) -> None:
            if check_claim:
                check_claim()
                history.write(output_dir)
                if step not in saved:
                    checkpoint.write(checkpoint.step_prefix(output_dir, step), trainer.state())
                    saved.add(step)
                checkpoint.list_steps(output_dir, step, stopping.best(history))

        def judge(step: int) -> loop.Scores:
            history.scores[step] = evaluate() if evaluate else {}
            if step in (*saved, stopping.best(history)) or stopping.is_over(history):
                save(step)
            return history.scores[step]

        is_over = functools.partial(stopping.is_over, history)
        loop.train(trainer, output_dir, history, save, judge if evaluate else None, is_over)
    devices.anyone(False)  # The other workers wait until the chief has written.
    return history
