"""Runs the trainer to the end of its schedule, saving and evaluating on the way."""

import contextlib
import math
import os
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from fractions import Fraction

import tensorflow as tf
from absl import logging

from bert_tf import progress, storage
from bert_tf.checkpoints.locate import newest_checkpoint
from bert_tf.errors import Interrupted, UserError
from bert_tf.outputs import Folder
from bert_tf.training.history import History
from bert_tf.training.optimizer import rate_at
from bert_tf.training.trainer import Trainer

Scores = dict[str, float]
_HISTORY_POINTS = 200


class Diverged(UserError):
    """The loss is no longer a number."""


def train(
    trainer: Trainer,
    folder: Folder,
    history: History,
    save: Callable[[int], None],
    evaluate: Callable[[int], Scores] | None,
    is_over: Callable[[], bool],
) -> None:
    """`evaluate` may also save. The history gets about `_HISTORY_POINTS` losses."""
    schedule, options, devices = trainer.schedule, trainer.options, trainer.devices
    step = int(trainer.global_step.numpy())
    recent: list[float] = []  # The losses since the history's last point.
    evaluation_steps = schedule.evaluation_steps or options.save_checkpoints_steps

    def next_multiple(interval: Fraction | int) -> int:
        return min(math.ceil((step // interval + 1) * interval), schedule.steps)

    with (
        devices.explaining_failures(),
        _caught_signals() as signals,
        _summaries(folder, devices.writes) as record,
        progress.bar("Training", schedule.steps, "steps", done=step) as bar,
    ):
        while step < schedule.steps and not is_over():
            save_at = next_multiple(options.save_checkpoints_steps)
            evaluate_at = next_multiple(evaluation_steps) if evaluate else schedule.steps
            steps = min(devices.steps_per_call, save_at - step, evaluate_at - step)
            loss = trainer.train(steps)
            step += steps
            if not math.isfinite(loss):
                raise _diverged(folder, step)
            bar.set_postfix_str(f"loss {loss:.4f}", refresh=False)
            bar.update(steps)
            if steps > 1 or step % 10 == 0 or step == schedule.steps:
                rate = float(rate_at(step - 1, options.learning_rate, schedule))
                record("", step, {"loss": loss, "learning_rate": rate})
            recent += [loss] * steps
            if len(recent) * _HISTORY_POINTS >= schedule.steps or step == schedule.steps:
                history.losses[step] = sum(recent) / len(recent)
                recent = []

            must_stop = devices.anyone(bool(signals))
            if step == save_at or must_stop:
                save(step)
            if evaluate and step == evaluate_at:
                scores = evaluate(step)
                record("eval", step, scores)
                shown = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
                logging.info("Step %d: %s", step, shown)
            if must_stop:
                message = f"Stopped at step {step} and saved. Run the same command to go on."
                raise Interrupted(message, signals[0] if signals else signal.SIGTERM)


def _diverged(folder: Folder, step: int) -> Diverged:
    newest = newest_checkpoint(folder.path)
    kept = f"the checkpoint of step {newest.rpartition('-')[2]}" if newest else "no checkpoint"
    return Diverged(
        f"The loss stopped being finite by step {step}; {folder.path} keeps {kept}. "
        "Train again with --overwrite and a lower --learning_rate, or in float32."
    )


@contextlib.contextmanager
def _caught_signals() -> Iterator[list[int]]:
    """Notes SIGTERM and Ctrl-C, so that the step in hand can finish. A second Ctrl-C does not."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if caught and number == signal.SIGINT:
            raise KeyboardInterrupt
        caught.append(number)

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                previous = signal.signal(number, note)
                stack.callback(signal.signal, number, previous or signal.SIG_DFL)
        yield caught


@contextlib.contextmanager
def _summaries(folder: Folder, enabled: bool) -> Iterator[Callable[[str, int, Scores], None]]:
    """TensorBoard events, where Google's BERT code puts them: in the folder and in `eval`."""
    writers: dict[str, tf.summary.SummaryWriter] = {}

    def record(name: str, step: int, values: Scores) -> None:
        if not enabled:
            return
        if name not in writers:
            # TensorFlow chooses the file's name, and the suffix tells which one it is.
            path = folder.path_of(name).rstrip("/")
            suffix = f".{uuid.uuid4().hex[:8]}.v2"
            writers[name] = tf.summary.create_file_writer(
                path, flush_millis=10_000, filename_suffix=suffix
            )
            for file in storage.names_in(path):
                if file.endswith(suffix):
                    folder.own_growing(os.path.join(name, file))
        with writers[name].as_default(step):
            for tag, value in values.items():
                tf.summary.scalar(tag, value)

    try:
        yield record
    finally:
        for writer in writers.values():
            writer.close()
