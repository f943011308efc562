"""Train, evaluate, predict, report and export: the same for every task that learns from labels."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bert_tf.data.example import Example
from bert_tf.inference.evaluation import Evaluation, evaluate
from bert_tf.inference.loading import build_predictor
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model import folder
from bert_tf.model.options import ModelOptions
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.task import Task, describe
from bert_tf.training import run_folder
from bert_tf.workflows import dry_run, reporting, results
from bert_tf.workflows.learning import learn
from bert_tf.workflows.setting import Part, Setting, encoded


def run(
    setting: Setting,
    task: Task,
    examples: Mapping[str, Sequence[Example]],
    write: Callable[[str, Any, Mapping[str, Part]], None],
) -> ModelPredictor:
    """`write` gets the folder, the task and the parts, and writes the command's own files."""
    job, devices, start, _ = setting
    if job.trains and job.regular.head_dropout is not None:
        task = dataclasses.replace(task, head_dropout=job.regular.head_dropout)  # type: ignore[misc]
    parts = encoded(setting, task, examples)
    dev, test = parts.get("dev"), parts.get("test")

    evaluation, step, output_dir = None, start.source.step, job.run.output_dir or "."
    if job.trains:
        predictor, evaluation, step = learn(setting, task, parts)
        if stored := (folder.read_notes(output_dir).get("task") or {}).get("thresholds"):
            predictor.task = task = dataclasses.replace(task, thresholds=stored)  # type: ignore[misc]
    else:
        predictor = build_predictor(start.source, task, devices)
    if devices.rehearsed_cores:
        sizes = job.run.eval_batch_size, job.prediction.predict_batch_size
        for part, size in zip((dev, test), sizes, strict=True):
            if part:
                dry_run.rehearse_answers(predictor, part.windows, size)
        return predictor

    if dev and (job.evaluates or job.trains):
        evaluation = evaluation or dev.evaluate(predictor, task, job.run.eval_batch_size)
        if job.rare_classes.tune_thresholds and isinstance(task, Classification):
            predictor.task = task = _tuned(setting, task, dev, evaluation)
            evaluation = evaluate(
                task, dev.examples, dev.windows, dev.outputs, job.run.eval_batch_size
            )
    if test:
        test.outputs = predictor.outputs(
            test.windows, job.prediction.predict_batch_size, "Predicting"
        )
    if not devices.is_chief:
        return predictor

    if evaluation and job.evaluates:
        results.write_scores(output_dir, evaluation.scores, step)
    write(output_dir, task, parts)
    if job.run.output_dir and (job.trains or evaluation):
        reporting.write(setting, task, parts, evaluation, step)
    if job.export.export_dir:
        from bert_tf.workflows import export

        model = job.model
        if job.trains or start.resumes:
            own = ModelOptions() if folder.read_notes(output_dir) else model
            model = dataclasses.replace(own, init_checkpoint=output_dir)
        export.after_training(model, job.export, task)
    return predictor


def _tuned(
    setting: Setting, task: Classification, dev: Part, evaluation: Evaluation
) -> Classification:
    task, output_dir = task.tuned(dev.examples, evaluation.answers), str(setting.job.run.output_dir)
    if setting.devices.is_chief:
        notes = folder.read_notes(output_dir)
        run = notes.get("run", {}) | {"tuned_on": run_folder.digest_of(dev.examples)}
        folder.describe(
            output_dir, setting.start.source, notes | {"task": describe(task), "run": run}
        )
    return task
