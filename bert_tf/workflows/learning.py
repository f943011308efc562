"""The training part of fine-tuning."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from absl import logging

from bert_tf.data import batches
from bert_tf.inference.evaluation import Evaluation
from bert_tf.inference.loading import build_model
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model import checkpoint
from bert_tf.model.folder import Source
from bert_tf.tasks.task import Task, describe
from bert_tf.training import run_folder
from bert_tf.training.history import History
from bert_tf.training.options import Schedule
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.trainer import Trainer
from bert_tf.workflows import stored_head, techniques, training
from bert_tf.workflows.setting import Part, Setting


def learn(
    setting: Setting, task: Task, parts: Mapping[str, Part]
) -> tuple[ModelPredictor, Evaluation | None, int]:
    """Leaves the model at its best step, or its last; with that step's evaluation, if it has it."""
    job, devices, start, _ = setting
    options, source, output_dir = job.train, start.source, str(job.run.output_dir)
    stopping, train = Stopping.of(job.stopping, task.metrics), parts["train"]
    split = training.split_batch(options, devices.replicas)
    notes = {
        "data": run_folder.digest_of(train.examples),
        "columns": dataclasses.asdict(job.columns),
    }
    if start.resumes:
        _check_resumable(source, task, output_dir, notes["data"], stopping)
    lesson = techniques.Lesson(setting, task, train)

    is_new = not start.resumes and stored_head.needs_new(source, task)
    model = build_model(
        source,
        task,
        devices,
        fresh=stored_head.NEW_WEIGHTS if is_new else (),
        seed=options.seed,
        recompute=options.recompute_activations,
    )
    predictor = ModelPredictor(model, task, source.require_tokenizer(), devices)
    size = len(train.examples) if job.epochs_count_examples else len(lesson)
    schedule = Schedule.of_epochs(size, options.train_batch_size, job.epochs)
    if job.stopping.eval_steps:
        schedule = dataclasses.replace(schedule, evaluation_steps=job.stopping.eval_steps)

    latest: list[Evaluation] = []

    def judge() -> dict[str, float]:
        latest[:] = [parts["dev"].evaluate(predictor, task, job.run.eval_batch_size)]
        return latest[0].scores

    history, step = History.read(output_dir, until=start.step), start.step
    if not stopping.is_over(history) and training.has_steps_left(
        start, schedule, output_dir, "num_train_epochs"
    ):
        windows = lesson.windows()
        plan = batches.shuffled_plan(batches.count(windows), split, schedule.steps, options.seed)
        shape = batches.fixed_shape(windows, plan, task.max_seq_length) if devices.static else None
        feed = functools.partial(batches.planned_batches, windows, plan[start.step :], shape)
        recipes = lesson.recipes(model, schedule)
        trainer = Trainer(model, task, feed, schedule, options, devices, recipes)
        history = training.train_in_folder(
            output_dir, start, trainer, notes, judge if "dev" in parts else None, stopping
        )
        step = int(trainer.global_step.numpy())
    if stopping.is_over(history):
        logging.info("Stopped early at step %d: %s no longer improved.", step, stopping.metric)
    if (best := stopping.best(history)) and best != step:
        logging.info("Keeping the model of step %d, the best by %s.", best, stopping.metric)
        prefix = checkpoint.step_prefix(output_dir, best)
        checkpoint.restore(model.named_weights(), checkpoint.Checkpoint(prefix), prefix)
        return predictor, None, best
    return predictor, latest[0] if latest else None, step


def _check_resumable(
    source: Source, task: Task, output_dir: str, data: Any, stopping: Stopping
) -> None:
    stored = (source.notes.get("task") or {}) | source.notes.get("run", {})
    wanted = describe(task) | {"data": data, "best_metric": stopping.metric}
    wanted.pop("thresholds", None)  # They are chosen after training.
    run_folder.check_same(output_dir, stored, wanted)
    if difference := stored_head.difference(source, task):
        run_folder.refuse(output_dir, f"that {difference}")
