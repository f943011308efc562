"""What a model was made from. It is stored with the model, and goes with every export.

Models are passed around, so it shows no text of a row, and no absolute path.
"""

from typing import Any

import bert_tf
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.reports import paths
from bert_tf.reports.facts import source_of
from bert_tf.tasks.task import Examples
from bert_tf.training.job import Job


def of(job: Job) -> dict[str, Any]:
    """For a job that trains. A resumed one may not name its base model again."""
    initial, name = job.run.initial, job.start.model.init_checkpoint
    base = (job.run.metadata.provenance or {}).get("base_model")
    if initial and name and not base:
        base = {
            "name": paths.shown(name),
            "revision": initial.revision,
            "fingerprint": initial.fingerprint,
        }
    command = job.options.command
    used = (name for name in ("train", "dev", "unlabelled") if name in job.splits)
    return {
        "bert_tf_version": bert_tf.__version__,
        "command": command._replace(flags=paths.shown_flags(command.flags)).text,
        "base_model": base,
        "data": {name: of_rows(job.splits[name].examples) for name in used},
    }


def of_rows(examples: Examples) -> dict[str, Any]:
    return {
        "file": paths.shown(source_of(examples)),
        "rows": len(examples),
        "fingerprint": digest_of(examples),
    }
