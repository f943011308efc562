"""`row_scores.json`: how a run did on each held-out row, so that runs can be compared later."""

import json
import os
from collections.abc import Mapping
from typing import NamedTuple, Self

import numpy as np

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.outputs import Folder
from bert_tf.tasks.review import RowScores
from bert_tf.tasks.table import scoring_of
from bert_tf.tasks.task import Arrays, Examples, Task

ROW_SCORES = "row_scores.json"


class RunScores(NamedTuple):
    data: str  # The rows' fingerprint.
    scores: Mapping[str, float]
    rows: RowScores

    @classmethod
    def of(cls, task: Task, examples: Examples, answers: Arrays) -> Self:
        scores = {
            name: float(value) for name, value in scoring_of(task).score(examples, answers).items()
        }
        return cls(digest_of(examples), scores, scoring_of(task).row_scores(examples, answers))

    def write(self, folder: Folder, step: int) -> None:
        rows = self.rows._asdict() | {"values": self.rows.values.round(6).tolist()}
        stored = {"format_version": 1, "step": step, **self._asdict(), "rows": rows}
        folder.write_text(ROW_SCORES, json.dumps(stored) + "\n")

    @classmethod
    def read(cls, folder: str, step: int) -> Self | None:
        """None unless the folder has evaluated its model of this step."""
        path = os.path.join(folder, ROW_SCORES)
        stored = storage.read_json(path) if storage.exists(path) else {}
        if (stored.get("format_version"), stored.get("step")) != (1, step):
            return None
        rows = RowScores(**stored["rows"] | {"values": np.array(stored["rows"]["values"])})
        return cls(stored["data"], stored["scores"], rows)
