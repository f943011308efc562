"""Says how training is going: in TensorBoard, on the progress bar, and in the log."""

import collections
import contextlib
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping

import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.outputs import Folder
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.peak import peak_of
from bert_tf.training.options import Schedule
from bert_tf.training.trainer import Tally

Record = Callable[[str, int, Mapping[str, float]], None]  # Given a subfolder, a step and values.
_RECORDED_STEPS = 10
_LOGGED_SECONDS = 30


class _Stretch:
    """Sums over some calls to the trainer."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = collections.defaultdict(float)
        self.losses: dict[str, float] = collections.defaultdict(float)

    def add(self, tally: Tally, steps: int, seconds: float | None) -> None:
        self.sums["steps"] += steps
        self.sums["gradient_norm"] += steps * tally.gradient_norm
        for name, loss in tally.losses.items():
            self.losses[name] += steps * loss
        if seconds:
            self.sums["seconds"] += seconds
            self.sums["tokens"] += tally.tokens
            self.sums["operations"] += tally.operations
            if tally.input_seconds is not None:
                self.sums["input_seconds"] += tally.input_seconds

    def figures(self, devices: Devices) -> dict[str, float]:
        sums = self.sums
        figures = {f"losses/{name}": loss / sums["steps"] for name, loss in self.losses.items()}
        figures["loss"] = sum(figures.values())
        figures["gradient_norm"] = sums["gradient_norm"] / sums["steps"]
        if "seconds" in sums:
            figures["tokens_per_second"] = sums["tokens"] / sums["seconds"]
            peak = peak_of(devices)
            if peak:
                figures["share_of_peak"] = sums["operations"] / sums["seconds"] / peak
        if "input_seconds" in sums:
            figures["share_waiting_for_input"] = sums["input_seconds"] / sums["seconds"]
        return figures


class Meter:
    """Speeds are those of the steps alone, and leave out the first call, which compiles."""

    def __init__(self, record: Record, schedule: Schedule, devices: Devices) -> None:
        self._record = record
        self._schedule = schedule
        self._devices = devices
        self._whole = _Stretch()
        self._to_record = _Stretch()
        self._to_log = _Stretch()
        self._logged_at = time.monotonic()
        self._scores_logged_at = time.monotonic()
        self._first_speed = 0.0

    @property
    def tokens_per_second(self) -> float:
        sums = self._whole.sums
        return sums["tokens"] / sums["seconds"] if "seconds" in sums else self._first_speed

    def add(self, step: int, steps: int, seconds: float, tally: Tally, is_last: bool) -> None:
        """After a call that made `steps`, up to `step`."""
        is_first = not self._whole.sums
        if is_first:
            self._first_speed = tally.tokens / seconds
        for stretch in (self._whole, self._to_record, self._to_log):
            stretch.add(tally, steps, None if is_first else seconds)
        passes = self._schedule.passes_at(step)
        if steps > 1 or step % _RECORDED_STEPS == 0 or is_last:
            figures = self._to_record.figures(self._devices)
            self._record("", step, figures | {"learning_rate": tally.rate, "passes": passes})
            self._to_record = _Stretch()
        if time.monotonic() - self._logged_at >= _LOGGED_SECONDS or is_last:
            figures = self._to_log.figures(self._devices)
            logging.info(
                f"Step {step}: training {_in_words(figures)}, {passes:.2f} passes over the data"
            )
            self._to_log = _Stretch()
            self._logged_at = time.monotonic()

    def add_scores(self, step: int, scores: Mapping[str, float]) -> None:
        """TensorBoard and the report have them all, so a short run logs none."""
        self._record("eval", step, scores)
        if time.monotonic() - self._scores_logged_at >= _LOGGED_SECONDS:
            shown = ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
            logging.info("Step %d: %s", step, shown)
            self._scores_logged_at = time.monotonic()


def _in_words(figures: Mapping[str, float]) -> str:
    parts = [
        f"{name.removeprefix('losses/')} {value:.4f}"
        for name, value in figures.items()
        if name.startswith("losses/")
    ]
    wordings = {
        "loss": f"loss {{:.4f}} ({', '.join(parts)})" if len(parts) > 1 else "loss {:.4f}",
        "gradient_norm": "gradient norm {:.2f}",
        "tokens_per_second": "{:,.0f} tokens a second",
        "share_of_peak": "{:.0%} of the peak",
        "share_waiting_for_input": "{:.0%} waiting for input",
    }
    return ", ".join(text.format(figures[n]) for n, text in wordings.items() if n in figures)


@contextlib.contextmanager
def summaries(folder: Folder, enabled: bool) -> Iterator[Record]:
    """TensorBoard events, where Google's BERT code puts them: in the folder and in `eval`."""
    writers: dict[str, tf.summary.SummaryWriter] = {}

    def record(name: str, step: int, values: Mapping[str, float]) -> None:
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
