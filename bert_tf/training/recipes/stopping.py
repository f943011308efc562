"""Which evaluated step is the best, and whether to wait for a better one."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from bert_tf.errors import UserError
from bert_tf.training.history import History
from bert_tf.training.recipes.options import StoppingOptions


@dataclasses.dataclass(frozen=True)
class Stopping:
    """With no metric, training runs to its end and the last model is kept."""

    metric: str | None = None
    patience: int | None = None

    @classmethod
    def of(cls, options: StoppingOptions, metrics: Sequence[str]) -> Self:
        if not (options.best_metric or options.early_stopping_patience):
            return cls()
        name = (options.best_metric or metrics[0]).removeprefix("eval_")
        known = [*metrics, "loss"]
        if name not in known:
            raise UserError(
                f"--best_metric={options.best_metric} is not one of {', '.join(known)}."
            )
        return cls(f"eval_{name}", options.early_stopping_patience)

    def best(self, history: History) -> int | None:
        """The step with the best score: the earliest, on a tie."""
        metric = self.metric
        if not metric:
            return None
        choose = min if metric == "eval_loss" else max
        return choose(history.scores, key=lambda step: history.scores[step][metric], default=None)

    def is_over(self, history: History) -> bool:
        best = self.best(history)
        if best is None or self.patience is None:
            return False
        return sum(step > best for step in history.scores) >= self.patience
