"""`run_tagger`: its data, its task and its own output files."""

import os
from collections.abc import Mapping, Sequence

from bert_tf import storage
from bert_tf.data import splits, tagged
from bert_tf.data.example import Example
from bert_tf.inference.predictor import ModelPredictor, to_arrays
from bert_tf.tasks.tagging import Tagging
from bert_tf.workflows import fine_tuning, results, task_choice
from bert_tf.workflows.fine_tuning_jobs import TaggerJob
from bert_tf.workflows.setting import Part, begin


def run(job: TaggerJob) -> ModelPredictor:
    setting, examples = begin(job), dict[str, Sequence[Example]]()
    options = setting.like_teacher(job.task)
    for split in job.splits():
        path = splits.require_split(split, job.files)
        examples[split] = tagged.read(path, job.table, split != "test", options.labels)
    train = examples["train"] if job.trains else ()
    task = task_choice.tagging(setting.start.source, options, train)
    return fine_tuning.run(setting, task, examples, _write)


def _write(folder: str, task: Tagging, parts: Mapping[str, Part]) -> None:
    if not ((test := parts.get("test")) and test.outputs):
        return
    answers = to_arrays(task.decode(test.outputs, test.windows))
    results.write_predictions(folder, task, test.examples, answers)
    if test.examples[0].spans:
        text = tagged.as_conll(test.examples, task.word_tags(test.examples, answers))
        storage.write_text(os.path.join(folder, "predictions.conll"), text)
