"""What a report is made from."""

import dataclasses
from collections.abc import Collection, Mapping

from bert_tf.tasks.encoding import Sizes
from bert_tf.tasks.review import Review
from bert_tf.training.history import History


@dataclasses.dataclass(frozen=True)
class Facts:
    command: str
    history: History
    step: int  # Of the model that is scored.
    scores: Mapping[str, float]
    flags: Collection[str] = ()  # The names of those that were given.
    sizes: Mapping[str, Sizes] = dataclasses.field(default_factory=dict)
    reach: int | None = None
    review: Review | None = None
    class_counts: Mapping[str, int] = dataclasses.field(default_factory=dict)  # In train.
    dev_rows_in_train: int = 0
    is_tuned_on_dev: bool = False
