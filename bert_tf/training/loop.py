"""Runs the trainer to the end of its schedule, saving and evaluating on the way."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from fractions import Fraction

from bert_tf import progress
from bert_tf.checkpoints.locate import newest_checkpoint
from bert_tf.errors import Interrupted, UserError
from bert_tf.outputs import Folder
from bert_tf.training.budget import Budget
from bert_tf.training.history import History
from bert_tf.training.meter import Meter, summaries
from bert_tf.training.options import ENDLESS
from bert_tf.training.trainer import Trainer

Scores = dict[str, float]
PROFILE = "profile"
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
    last = schedule.steps
    recent: list[float] = []  # The losses since the history's last point.
    evaluation_steps = schedule.evaluation_steps or options.save_checkpoints_steps
    budget = Budget(schedule.seconds or math.inf, history.seconds)
    profiled = options.profiled_steps if devices.writes else range(0)

    def next_multiple(interval: Fraction | int | None) -> int:
        return math.ceil((step // interval + 1) * interval) if interval else last

    with (
        devices.explaining_failures(),
        _caught_signals() as signals,
        summaries(folder, devices.writes) as record,
        progress.bar("Training", None if schedule.seconds else last, "steps", done=step) as bar,
        contextlib.ExitStack() as profiler,
    ):
        meter = Meter(record, schedule, devices)
        counted_until = time.monotonic()
        is_profiling = False
        while step < last and not is_over():
            if step in profiled and not is_profiling:
                profiler.enter_context(devices.profiling(folder.claim(PROFILE)))
                is_profiling = True
            save_at = min(
                map(next_multiple, (options.save_checkpoints_steps, options.milestone_steps))
            )
            evaluate_at = next_multiple(evaluation_steps) if evaluate else last
            edges = options.profiled_steps.start, options.profiled_steps.stop
            stops = [last, save_at, evaluate_at, *(edge for edge in edges if edge > step)]
            steps = min(devices.steps_per_call, min(stops) - step)
            if steps > 1:
                steps = min(steps, devices.of_the_chief(budget.most_steps_in_a_call))

            started = time.monotonic()
            tally = trainer.train(steps)
            now = time.monotonic()
            step += steps
            if not math.isfinite(tally.loss):
                raise _diverged(folder, step)
            if step not in profiled:
                profiler.close()
            is_due = budget.spend(now - counted_until, steps)
            counted_until = now
            if schedule.seconds and step < last:
                left = min(budget.steps_left(), ENDLESS - step)
                last = step + round(devices.mean_over_workers(round(left)))
                trainer.end_at(last)
                bar.total = last if last < ENDLESS else None
            is_due = step == last or bool(schedule.seconds and devices.anyone(is_due))

            meter.add(step, steps, now - started, tally, step == last)
            speed = f"{meter.tokens_per_second:,.0f} tokens/s"
            bar.set_postfix_str(f"loss {tally.loss:.4f}, {speed}", refresh=False)
            bar.update(steps)
            recent += [tally.loss] * steps
            if len(recent) * _HISTORY_POINTS >= last or step == last:
                history.losses[step] = sum(recent) / len(recent)
                recent = []

            must_stop = devices.anyone(bool(signals))
            if step == save_at or is_due or must_stop:
                # The last step may end just short of the budget, which then counts as spent.
                spent = max(budget.spent, schedule.seconds or 0) if step == last else budget.spent
                history.pace[step] = {
                    "seconds": spent,
                    "tokens_per_second": meter.tokens_per_second,
                }
                save(step)
            is_planned = step in (evaluate_at, last)
            if evaluate and (is_planned or (is_due and devices.anyone(budget.allows_evaluation))):
                started = time.monotonic()
                scores = evaluate(step)
                budget.spent_evaluating += time.monotonic() - started
                meter.add_scores(step, scores)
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
