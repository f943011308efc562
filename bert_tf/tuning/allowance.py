"""The time that a search may take, and what its parts cost.

Without --time_budget, nothing is timed: each part counts as what it usually takes on two cores. So
the search makes the same choices on a busy machine as on an idle one.
"""

import contextlib
import math
import time
from collections.abc import Iterator

from bert_tf.model.config import BertConfig
from bert_tf.runtime import capacity, peak
from bert_tf.runtime.devices import Devices
from bert_tf.training.budget import seconds_in

A_FIT = 0.2  # The seconds that a linear head takes.
# To build a model, trace its step and save it; and the same with a compiler.
_SECONDS_A_LAYER, _COMPILED_SECONDS_A_LAYER = 0.8, 4


class Allowance:
    def __init__(self, time_budget: str | None, rows: int) -> None:
        """Few rows cannot tell many candidates apart, so they get less time."""
        self._is_by_the_clock = bool(time_budget)
        self.seconds = seconds_in(time_budget) if time_budget else min(max(120, 1.5 * rows), 420)
        self._speed = peak.operations_a_second if time_budget else capacity.usual_speed
        self._started = time.monotonic()
        self._counted = 0.0

    def __str__(self) -> str:
        seconds = self.seconds
        length = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
        return f"{length} at most" if self._is_by_the_clock else f"about {length} on two cores"

    @property
    def left(self) -> float:
        spent = time.monotonic() - self._started if self._is_by_the_clock else self._counted
        return self.seconds - spent

    def count(self, seconds: float) -> None:
        self._counted += seconds

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._started += time.monotonic() - started

    def minutes_with(self, seconds: float) -> int:
        """A budget that would have had room for so much more."""
        return math.ceil((self.seconds - self.left + 1.5 * seconds) / 60)

    def to_train(self, config: BertConfig, steps: int, tokens: float, devices: Devices) -> float:
        """An accelerator is taken to need none."""
        return capacity.training_seconds(config, steps, tokens, devices, self._speed) or 0

    def to_read(self, config: BertConfig, tokens: float, devices: Devices) -> float:
        return self.to_train(config, 0, tokens, devices) / 3

    def to_start(self, config: BertConfig, devices: Devices) -> float:
        a_layer = _COMPILED_SECONDS_A_LAYER if devices.static else _SECONDS_A_LAYER
        return a_layer * config.num_hidden_layers
