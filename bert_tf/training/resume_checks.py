"""Whether a command asks for the run that its output folder holds."""

from collections.abc import Mapping
from typing import Any

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.tasks.scoring import CALIBRATED

# The options that each phase of a pre-training run has for itself.
OF_A_PHASE = (
    *("train_batch_size", "learning_rate", "num_warmup_steps", "decay_proportion"),
    *("masked_lm_prob", "encoder_dropout", "attention_dropout", "pack_records"),
)


def differences(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    """A phrase for each setting that differs. One that a side lacks has its default there."""
    found = []
    for key in {**stored, **wanted}:
        old = stored.get(key, "unset")
        new = wanted.get(key, "unset")
        if old != new:
            found.append(f"{key}: {old!s:.200}, not {new!s:.200}")
    return found


def run_differences(stored: Metadata, wanted: Metadata) -> list[str]:
    found = []
    if stored.task and wanted.task:
        if stored.task.name != wanted.task.name:
            return [f"task: {stored.task.name}, not {wanted.task.name}"]
        ignored = dict.fromkeys(CALIBRATED)
        if "score_range" not in stored.task.settings:  # Format versions 1 and 2 did not store it.
            ignored["score_range"] = None
        found += differences(
            {**stored.task.settings, **ignored}, {**wanted.task.settings, **ignored}
        )
    if stored.run and wanted.run:
        found += differences(
            {"data": stored.run.data, "best_metric": stored.run.best_metric},
            {"data": wanted.run.data, "best_metric": wanted.run.best_metric},
        )
        old = stored.run.options
        new = wanted.run.options
        if old is not None and new:
            found += differences(old, new | _excused(old, new))
    return found


def is_extended(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    length = "seconds" if "seconds" in new else "steps"
    return bool(new[length] > old.get(length, 0))


def _excused(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The old values of the options that may change when a run is extended.

    As in Google's BERT code, a run may get more steps, or else more time. With them it may get
    other records, such as longer ones. That starts a new phase.
    """
    if not is_extended(old, new):
        return {}
    free = ["steps", "seconds"]
    if old.get("records") != new.get("records"):
        free += ["records", *OF_A_PHASE]
    return {key: old.get(key, "unset") for key in free}
