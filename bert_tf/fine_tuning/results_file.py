"""`results.json`: all the scores of a folder's model, for programs to read."""

import json
import math
from collections.abc import Mapping
from typing import Any

from bert_tf import storage
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.fine_tuning import provenance
from bert_tf.reports import paths
from bert_tf.reports.facts import Judged, Outcome
from bert_tf.training.job import Job

RESULTS = "results.json"
_BY_CLASS = "precision", "recall", "f1", "support"


def write(job: Job, outcome: Outcome, judged: Mapping[str, Judged]) -> None:
    """The scores of an earlier command stay, unless these replace them or the model has changed."""
    folder, task = job.run.files, outcome.model.task.record()
    made_from = job.run.stored_provenance or {}
    model = digest([json.dumps([outcome.step, task.settings, made_from]).encode()])
    earlier = storage.read_json(folder.path_of(RESULTS)) if folder.owns(RESULTS) else {}
    if earlier.get("model") != model:
        earlier = {}

    candidates = earlier.get("candidates", [])
    if outcome.selected:
        entries = outcome.selected.entries
        candidates = [entry._replace(model=paths.shown(entry.model))._asdict() for entry in entries]
    results = {
        "format_version": 1,
        "task": task.name,
        "step": outcome.step,
        "model": model,
        "provenance": made_from,
        "scores": earlier.get("scores", {}) | {role: _scores(one) for role, one in judged.items()},
        "candidates": candidates,
    }
    folder.write_text(RESULTS, json.dumps(results, indent=1, ensure_ascii=False) + "\n")


def _scores(judged: Judged) -> dict[str, Any]:
    by_class = {
        name: dict(zip(_BY_CLASS, [*map(_number, values[:3]), int(values[3])], strict=True))
        for name, values in judged.review.classes.items()
    }
    scores = {name: _number(value) for name, value in judged.scores.items()}
    about = provenance.of_rows(judged.examples) | {"learned_rows": judged.learned}
    return {**about, **scores, "by_class": by_class}


def _number(value: float) -> float | None:
    """JSON has no NaN."""
    return round(float(value), 6) if math.isfinite(value) else None
