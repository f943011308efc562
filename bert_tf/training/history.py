"""A run's losses and scores so far. They are stored, so that a resumed run has them all."""

import dataclasses
import json
import os
from typing import Any, Self

from bert_tf import storage
from bert_tf.outputs import Folder

HISTORY = "history.json"


@dataclasses.dataclass
class History:
    # The mean loss since the entry before, by step.
    losses: dict[int, float] = dataclasses.field(default_factory=dict)
    scores: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)
    # At each checkpoint: the `seconds` of training so far, and the latest `tokens_per_second`.
    pace: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict, compare=False)
    # What pre-training found before its first step, whose weights a resumed run no longer has.
    start: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return self.pace[max(self.pace)]["seconds"] if self.pace else 0.0

    @classmethod
    def read(cls, folder: str, until: float = float("inf")) -> Self:
        path = os.path.join(folder, HISTORY)
        stored = storage.read_json(path) if storage.exists(path) else {}

        def by_step(name: str) -> dict[int, Any]:
            entries = stored.get(name, {}).items()
            return {int(step): value for step, value in entries if int(step) <= until}

        return cls(by_step("losses"), by_step("scores"), by_step("pace"), stored.get("start", {}))

    def write(self, folder: Folder) -> None:
        text = json.dumps({"format_version": 1, **dataclasses.asdict(self)})
        folder.write_text(HISTORY, text + "\n")
