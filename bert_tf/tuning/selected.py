"""What a search among candidates has found, as its run folder keeps it."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from bert_tf import npz, storage
from bert_tf.errors import UserError
from bert_tf.outputs import Folder
from bert_tf.tasks.task import Answered, Arrays
from bert_tf.training.calibration import asked_for
from bert_tf.training.job import Job
from bert_tf.training.options import FineTuneOptions
from bert_tf.tuning import folds

CANDIDATES = "candidates.json"
OUTPUTS = "candidates.npz"  # The winner's outputs for the rows of each fold.


class Entry(NamedTuple):
    """A row of the report's table."""

    model: str
    way: str
    score: float | None
    rows: int
    seconds: float
    note: str
    is_chosen: bool


class Selected(NamedTuple):
    flags: Mapping[str, Any]  # The winner's. The auto recipe derives the others from them.
    time_budget: str | None  # As it was typed.
    measure: str
    entries: Sequence[Entry]
    assigned: np.ndarray  # As `folds.assign` gives it.
    outputs: Sequence[Arrays]  # Of the first folds; or of none, if the rows are too few.

    def has_outputs_for(self, options: FineTuneOptions) -> bool:
        """False if a scope is wanted now, and was not when the folds were answered."""
        has_scope = all("nearness" in outputs for outputs in self.outputs)
        return has_scope or not asked_for(options).find_scope

    def held_out(self, job: Job) -> list[Answered]:
        """`job` is the winner's, on the same training rows."""
        answered = []
        for fold, outputs in enumerate(self.outputs):
            examples, windows, _ = folds.held_split(job, self.assigned, fold)
            answers = job.task.decode(outputs, windows, examples)
            answered.append(Answered(examples, windows, outputs, answers))
        return answered

    def write(self, folder: Folder) -> None:
        arrays: dict[str, Any] = {"assigned": self.assigned}
        for fold, outputs in enumerate(self.outputs):
            arrays |= {f"{fold}_{name}": values for name, values in outputs.items()}
        with folder.writing(OUTPUTS) as file:
            npz.write(arrays, file)
        stored = {
            "format_version": 1,
            "flags": self.flags,
            "time_budget": self.time_budget,
            "measure": self.measure,
            "folds": len(self.outputs),
            "candidates": [entry._asdict() for entry in self.entries],
        }
        folder.write_text(CANDIDATES, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")

    @classmethod
    def read(cls, folder: str) -> Self | None:
        path = os.path.join(folder, CANDIDATES)
        if not storage.exists(path):
            return None
        stored = storage.read_json(path)
        try:
            arrays = npz.read(os.path.join(folder, OUTPUTS))
            outputs: list[dict[str, np.ndarray]] = [{} for _ in range(stored["folds"])]
            assigned = arrays.pop("assigned")
            for key, values in arrays.items():
                fold, _, name = key.partition("_")
                outputs[int(fold)][name] = values
            entries = [Entry(**entry) for entry in stored["candidates"]]
            facts = stored["flags"], stored["time_budget"], stored["measure"]
        except Exception:  # A broken zip file can raise nearly anything.
            raise UserError(
                f"{path} or {OUTPUTS} beside it is missing or damaged. Copy both again, or use a "
                "new --output_dir."
            ) from None
        return cls(*facts, entries, assigned, outputs)
