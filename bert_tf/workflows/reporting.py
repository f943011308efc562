"""Gathers the facts of a fine-tuning run for its report."""

import collections
from collections.abc import Mapping, Sequence

from bert_tf.data.example import Example
from bert_tf.inference.evaluation import Evaluation
from bert_tf.model.folder import read_notes
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.task import Task
from bert_tf.training import run_folder
from bert_tf.training.history import History
from bert_tf.training.recipes.imbalance import class_counts
from bert_tf.training.report import page
from bert_tf.training.report.facts import Facts
from bert_tf.workflows.setting import Part, Setting


def write(
    setting: Setting,
    task: Task,
    parts: Mapping[str, Part],
    evaluation: Evaluation | None,
    step: int,
) -> None:
    job = setting.job
    folder, train, dev = str(job.run.output_dir), parts.get("train"), parts.get("dev")
    counts = {}
    if train and isinstance(task, Classification) and task.labels:
        counts = dict(
            zip(task.labels, class_counts(train.windows["label_ids"].numpy()), strict=False)
        )
    tuned_on = (read_notes(folder) or setting.start.source.notes).get("run", {}).get("tuned_on")
    facts = Facts(
        command=job.command_line(),
        history=History.read(folder),
        step=step,
        scores=evaluation.scores if evaluation else {},
        flags=job.given(),
        sizes={split: part.sizes for split, part in parts.items()},
        reach=task.reach,
        review=task.review(dev.examples, evaluation.answers) if dev and evaluation else None,
        class_counts=counts,
        dev_rows_in_train=_shared_rows(dev.examples, train.examples) if dev and train else 0,
        is_tuned_on_dev=dev is not None and tuned_on == run_folder.digest_of(dev.examples),
    )
    page.write(folder, facts)


def _shared_rows(dev: Sequence[Example], train: Sequence[Example]) -> int:
    """Only dev's texts are held in memory."""
    unseen = collections.Counter((e.text, e.pair) for e in dev)
    return sum(unseen.pop((e.text, e.pair), 0) for e in train)
