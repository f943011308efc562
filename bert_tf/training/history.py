"""A run's losses and scores so far. They are stored, so that a resumed run has them all."""

import dataclasses
import json
import os
from typing import Self

from bert_tf import storage
from bert_tf.outputs import Folder

HISTORY = "history.json"


@dataclasses.dataclass
class History:
    losses: dict[int, float] = dataclasses.field(default_factory=dict)  # Means, up to each step.
    scores: dict[int, dict[str, float]] = dataclasses.field(default_factory=dict)

    @classmethod
    def read(cls, folder: str, until: float = float("inf")) -> Self:
        path = os.path.join(folder, HISTORY)
        stored = storage.read_json(path) if storage.exists(path) else {}
        by_step = (stored.get(name, {}).items() for name in ("losses", "scores"))
        return cls(*({int(s): v for s, v in items if int(s) <= until} for items in by_step))

    def write(self, folder: Folder) -> None:
        text = json.dumps({"format_version": 1, **dataclasses.asdict(self)})
        folder.write_text(HISTORY, text + "\n")
