"""`to_label.csv`: the unlabelled rows from which a classifier would learn most."""

import os

import numpy as np
from absl import logging

from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.inference.table_writers import as_csv
from bert_tf.readers.splits import is_labelled
from bert_tf.tasks.table import can_fit, fitting_of
from bert_tf.text.windows import select
from bert_tf.training.evaluator import Evaluator
from bert_tf.training.job import Job

TO_LABEL = "to_label.csv"
_FEWEST_ROWS = 100  # Or two for each class.


def is_wanted(job: Job) -> bool:
    """A teacher labels the rows itself."""
    has_rows = "unlabelled" in job.splits and not job.start.teacher
    return has_rows and can_fit(job.task) and job.task.has_classes


def write(job: Job, model: Evaluator) -> None:
    """It has the columns of a training file. Rows that have a label in any file are left out."""
    task = model.task
    examples, windows, outputs, answers = model.with_vectors.answer(job.splits["unlabelled"])
    labelled = job.run.learned or LearnedRows()
    for split in job.splits.values():
        if is_labelled(split.examples):
            labelled |= LearnedRows(keys_of(split.examples, task.what_is_learned))
    new = np.flatnonzero(~labelled.among(examples, task.what_is_learned))

    first_windows = np.unique(windows["example"], return_index=True)[1]
    count = max(_FEWEST_ROWS, 2 * len(task.record().settings["labels"]))
    chosen = fitting_of(task).most_worth_labelling(
        select(dict(answers), new), outputs["pooled"][first_windows[new]], count
    )
    texts = ["text", "text_pair"] if task.takes_pairs else ["text"]
    rows = [[*texts, "label", "suggested", "line"]]
    for number in new[chosen]:
        row = examples[number]
        place = str(row.line) if row.line else os.path.basename(row.file)
        rows.append(
            [*(row.text, row.pair or "")[: len(texts)], "", answers["label"][number], place]
        )
    with job.run.files.writing(TO_LABEL) as file:
        file.write(as_csv(rows).encode("utf-8-sig", "replace"))  # Excel needs the mark.
    logging.info(
        "Wrote %s: the %d rows most worth labelling.", job.run.files.path_of(TO_LABEL), len(chosen)
    )
