"""A schedule that ends at a time: its last step is estimated anew as the run goes."""

import math
import re

from bert_tf.errors import UserError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_PART = (
    r"(\d+(?:[.,]\d+)?)\s*(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?)\s*"
)
_CHECKPOINTS = 10  # At least so many in a budget, however slow the steps are.
_EVALUATING = 0.05
_SECONDS_A_CALL = 3  # Signals, the loss and the clock are looked at only between calls.
_MEMORY = 0.05  # The pace is a mean over about this share of the budget.


def seconds_in(duration: str) -> float:
    text = duration.strip().lower()
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    seconds = sum(float(count.replace(",", ".")) * _UNITS[unit[0]] for count, unit in parts)
    if not seconds:
        raise UserError(f"--time_budget={duration} is no length of time. Write 90s, 30m or 1h30m.")
    return seconds


class Budget:
    """Counts all the time of the training loop, with its checkpoints and evaluations."""

    def __init__(self, seconds: float, spent: float) -> None:
        self.seconds = seconds
        self.spent = spent
        self.spent_evaluating = 0.0
        self._spent_before = spent
        self._steps_made = 0
        self._recent_seconds = 0.0
        self._recent_steps = 0.0

    @property
    def most_steps_in_a_call(self) -> int:
        """It doubles at most, so that a long call never rests on the pace of a few steps."""
        if not self._recent_seconds:
            return 1
        in_time = int(_SECONDS_A_CALL * self._recent_steps / self._recent_seconds)
        return max(1, min(self._steps_made, in_time))

    @property
    def allows_evaluation(self) -> bool:
        """A short budget must not go to evaluating at its own checkpoints."""
        return self.spent_evaluating <= _EVALUATING * (self.spent - self._spent_before)

    def spend(self, seconds: float, steps: int) -> bool:
        """Returns whether a checkpoint is due."""
        if self._steps_made:  # The first step compiles, and says nothing of the pace.
            kept = math.exp(-seconds / (_MEMORY * self.seconds))
            self._recent_seconds = kept * self._recent_seconds + seconds
            self._recent_steps = kept * self._recent_steps + steps
        self._steps_made += steps
        before, self.spent = self.spent, self.spent + seconds
        interval = self.seconds / _CHECKPOINTS
        return before // interval < min(self.spent // interval, _CHECKPOINTS - 1)

    def steps_left(self) -> float:
        if self.spent >= self.seconds:
            return 0
        if not self._recent_seconds:
            return math.inf
        return (self.seconds - self.spent) * self._recent_steps / self._recent_seconds
