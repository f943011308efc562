"""`run_classifier`: its data, its task and its own output files."""

import functools
import os
from collections.abc import Mapping, Sequence

import tensorflow as tf

from bert_tf import storage
from bert_tf.data import records, splits
from bert_tf.data.example import Example
from bert_tf.data.readers import remembering
from bert_tf.errors import UserError
from bert_tf.inference.predictor import ModelPredictor, to_arrays
from bert_tf.tasks.classification import Classification
from bert_tf.workflows import fine_tuning, results, task_choice
from bert_tf.workflows.fine_tuning_jobs import ClassifierJob
from bert_tf.workflows.setting import Part, begin

_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "predict.tf_record"}


def run(job: ClassifierJob, given: Mapping[str, Sequence[Example]] | None = None) -> ModelPredictor:
    """Does what the job asks. Examples `given` for "train" or "dev" stand in for files."""
    setting = begin(job)
    source, examples = setting.start.source, dict(given or {})
    stored_table = source.notes.get("run", {}).get("columns")
    for split in (split for split in job.splits() if split not in examples):
        read = functools.partial(splits.read_split, split, job.files)
        examples[split] = remembering(read, job.table, None if job.trains else stored_table)
    has_pairs = {rows[0].file: rows[0].pair is not None for rows in examples.values()}
    task = task_choice.classification(
        source,
        setting.like_teacher(job.task),
        job.files.task_name,
        examples["train"] if job.trains else (),
        any(has_pairs.values()),
        examples.get("dev", ()),
    )
    for file, paired in has_pairs.items():
        task_choice.check_pairs(task, file, paired)
    if task.label_type == "regression" and (flags := job.imbalance.given()):
        raise UserError(f"--{min(flags)} needs classes, and this task learns a number. Drop it.")
    return fine_tuning.run(setting, task, examples, functools.partial(_write, job))


def _write(
    job: ClassifierJob, folder: str, task: Classification, parts: Mapping[str, Part]
) -> None:
    if (test := parts.get("test")) and test.outputs:
        answers = to_arrays(task.decode(test.outputs, test.windows))
        values = answers["score"][:, None] if "score" in answers else answers["probabilities"]
        storage.write_text(os.path.join(folder, "test_results.tsv"), results.as_tsv(values))
        results.write_predictions(folder, task, test.examples, answers)
    for split, part in parts.items() if job.run.output_dir else ():
        one = tf.ones_like(part.windows["example"])
        columns = {"label_ids": part.windows.get("label_ids", one * 0), "is_real_example": one}
        path = os.path.join(folder, _RECORDS[split])
        records.write_windows(path, part.windows, columns, task.max_seq_length)
