"""`run_squad`: its data, its task and its own output files."""

import functools
import json
import os
from collections.abc import Mapping
from typing import Any

import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.data import questions, records
from bert_tf.errors import UserError
from bert_tf.inference.predictor import ModelPredictor, to_arrays
from bert_tf.tasks.answering import Answering
from bert_tf.workflows import fine_tuning, task_choice
from bert_tf.workflows.fine_tuning_jobs import SquadJob
from bert_tf.workflows.setting import Part, begin

_FIRST_ID = 1_000_000_000


def run(job: SquadJob) -> ModelPredictor:
    """A `predict_file` that has the answers is scored too."""
    setting, files, examples = begin(job), job.files, {}
    task = task_choice.answering(setting.start.source, job.task, job.trains)
    if job.trains:
        examples["train"] = questions.read(str(files.train_file), files.encoding)
        examples["train"] = questions.for_training(
            examples["train"], task.version_2_with_negative, files.verbose_logging
        )
    if files.predict_file and (job.evaluates or job.stopping.given()):
        rows = questions.read(files.predict_file, files.encoding)
        has_answers = any(row.spans for row in rows) and all(row.spans is not None for row in rows)
        if job.run.do_eval and not has_answers:
            raise UserError(f"{files.predict_file} lacks answers to score. Use --do_predict alone.")
        examples["dev" if has_answers else "test"] = rows
    return fine_tuning.run(setting, task, examples, functools.partial(_write, job))


def _write(job: SquadJob, folder: str, task: Answering, parts: Mapping[str, Part]) -> None:
    for split, part in parts.items():
        if job.run.output_dir:
            _write_records(folder, task, part, split == "train")
        if not part.outputs:
            continue
        answers = to_arrays(task.decode(part.outputs, part.windows))
        files: dict[str, Any] = {
            "predictions.json": answers["answer"].tolist(),
            "nbest_predictions.json": task.n_best(part.examples, part.outputs, part.windows),
        }
        if task.version_2_with_negative:
            files["null_odds.json"] = answers["null_odds"].tolist()
        for name, values in files.items():
            by_id = {e.line: value for e, value in zip(part.examples, values, strict=True)}
            storage.write_text(os.path.join(folder, name), json.dumps(by_id, indent=4) + "\n")
        logging.info("Wrote %s in %s", ", ".join(files), os.path.abspath(folder))


def _write_records(folder: str, task: Answering, part: Part, is_train: bool) -> None:
    example = part.windows["example"]
    columns = {"unique_ids": _FIRST_ID + tf.range(len(example))}
    if is_train:
        starts, ends = tf.unstack(part.windows["label_ids"], axis=1)
        impossible = tf.gather([int(not row.spans) for row in part.examples], example)
        columns |= {"start_positions": starts, "end_positions": ends, "is_impossible": impossible}
    path = os.path.join(folder, "train.tf_record" if is_train else "eval.tf_record")
    records.write_windows(path, part.windows, columns, task.max_seq_length)
