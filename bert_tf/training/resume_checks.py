"""Whether a command asks for the run that its output folder holds."""

from collections.abc import Mapping
from typing import Any

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.tasks.scoring import CALIBRATED


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A setting that one side lacks has its default there."""
    both = {
        key: (stored.get(key, "unset"), wanted.get(key, "unset")) for key in {**stored, **wanted}
    }
    return [
        f"{key}: {old!s:.200}, not {new!s:.200}" for key, (old, new) in both.items() if old != new
    ]


def run_differences(stored: Metadata, wanted: Metadata) -> list[str]:
    found = []
    if stored.task and wanted.task:
        if stored.task.name != wanted.task.name:
            return [f"task: {stored.task.name}, not {wanted.task.name}"]
        ignored = dict.fromkeys(CALIBRATED)
        if "score_range" not in stored.task.settings:  # Format versions 1 and 2 did not store it.
            ignored["score_range"] = None
        found += differences(*({**t.settings, **ignored} for t in (stored.task, wanted.task)))
    if stored.run and wanted.run:
        runs = [{"data": r.data, "best_metric": r.best_metric} for r in (stored.run, wanted.run)]
        found += differences(*runs)
        if (old := stored.run.options) is not None and (new := wanted.run.options):
            found += differences(old, new | _extended(old, new))
    return found


def _extended(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """As in the original, a run may get more steps; and with them other records, such as longer
    ones in smaller batches."""
    if new["steps"] <= old.get("steps", 0):
        return {}
    free = ["steps"] + ["records", "train_batch_size"] * (old.get("records") != new.get("records"))
    return {key: old.get(key, "unset") for key in free}
