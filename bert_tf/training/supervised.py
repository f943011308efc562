"""Trains a task on its encoded examples, in a run."""

import dataclasses
import functools
import json
from collections.abc import Mapping

from absl import logging

from bert_tf.batching import batches
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.inference.loading import build_model
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.encoding import EncodedSplit
from bert_tf.tasks.table import new_weights
from bert_tf.tasks.task import Answered, Task
from bert_tf.training import initial_scores
from bert_tf.training.options import Schedule, SupervisedOptions
from bert_tf.training.recipes.compose import TrainingData, compose
from bert_tf.training.recipes.options import RecipeOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.run import Run
from bert_tf.training.trainer import Trainer, batch_layout
from bert_tf.training.used_rows import used_rows
from bert_tf.tuning import auto


def train(
    run: Run,
    task: Task,
    splits: Mapping[str, EncodedSplit],
    teacher: SavedWeights | None,
    supervised: SupervisedOptions,
    recipes: RecipeOptions,
    devices: Devices,
    eval_batch_size: int,
) -> tuple[ModelPredictor, dict[str, Answered], int]:
    """The model of the best step, or else the last; its answers, where it has run; and the step."""
    options, epochs, table = supervised
    stopping, layout = Stopping.of(recipes.stopping, task.metrics), batch_layout(options, devices)
    data = TrainingData(task, splits["train"], run.weights, teacher, recipes, table, options.seed)
    size = len(splits["train"].examples) if task.epochs_count_examples else len(data)
    schedule = Schedule.of_epochs(size, options.train_batch_size, epochs)
    if recipes.stopping.eval_steps:
        schedule = dataclasses.replace(schedule, evaluation_steps=recipes.stopping.eval_steps)

    resume_keys = {
        n: v for group in (options, epochs, *recipes) for n, v in group.resume_keys().items()
    }
    resume_keys |= {"steps": schedule.steps, "precision": devices.precision, **data.sources}
    if teacher:
        recorded = (run.metadata.run.options if run.metadata.run else None) or {}
        resume_keys["teacher"] = teacher.fingerprint_like(recorded.get("teacher"))
    if stopping.metric:  # The dev rows then choose the model.
        resume_keys["dev data"] = digest_of(splits["dev"].examples)
        resume_keys["eval_steps"] = recipes.stopping.eval_steps
    record = RunRecord(
        data=digest_of(splits["train"].examples),
        columns=dataclasses.asdict(table),
        best_metric=stopping.metric,
        options=json.loads(json.dumps(resume_keys)),
    )
    run.check_resumable(Metadata(task.record(), record))
    if run.resumes and (mismatch := task.head_mismatch(run.weights)):
        run.refuse(f"that {mismatch}")

    fresh = () if run.resumes else new_weights(task, run.weights)
    if fresh:
        auto.warn_of_few_steps(schedule.steps, epochs.num_train_epochs, size, run.weights.config)
    if recipes.rates.lora_rank and options.learning_rate < 1e-4:
        logging.warning("LoRA learns little at this rate. Try --learning_rate=3e-4.")
    model = build_model(
        run.weights,
        task,
        devices,
        fresh,
        options.seed,
        options.recompute_activations,
        trains=not run.resumes,
    )
    predictor = ModelPredictor(model, task, run.weights.require_tokenizer(), devices)
    predictor.columns = record.columns
    answered: dict[str, Answered] = {}

    def score() -> dict[str, float]:
        answered.clear()  # The last outputs can be large.
        answered["dev"] = predictor.run(splits["dev"], eval_batch_size, "Evaluating")
        return task.evaluate(answered["dev"], eval_batch_size)

    if run.resumes and stopping.metric:
        run.catch_up(schedule, score, stopping, devices.writes)
    if not stopping.is_over(run.history) and run.has_steps_left(schedule, "num_train_epochs"):
        windows = data.windows(devices, options.train_batch_size)
        windows, width = task.training_rows(
            splits["train"].examples,
            windows,
            options.seed,
            recipes.negatives.hard_negatives,
            lambda: (
                initial_scores.answered(
                    run, task, splits["train"], devices, eval_batch_size
                ).answers
            ),
        )
        rows = batches.count(windows) // width
        plan = batches.shuffled_plan(rows, layout, schedule.steps, options.seed)
        plan = batches.of_rows(plan, width)
        shape = batches.fixed_shape(windows, plan, task.max_seq_length) if devices.static else None
        feed = functools.partial(batches.planned_batches, windows, plan[run.step :], shape)
        with devices.scope():
            changes = compose(task, model, teacher, schedule, recipes, options.seed)
        used = used_rows(model, windows, run.weights.tensors if run.resumes else {}, devices)
        changes = changes._replace(used_rows=used)
        trainer = Trainer(model, task, feed, schedule, options, devices, changes)
        run.train(trainer, record, score if "dev" in splits else None, stopping)
    elif run.metadata.task:  # A finished run may have tuned its thresholds since.
        predictor.task = task.of(run.metadata.task.settings)

    if stopping.is_over(run.history):
        logging.info("Stopped early at step %d: %s no longer improved.", run.step, stopping.metric)
    if (best := stopping.best(run.history)) and best != run.step:
        logging.info("Keeping the model of step %d, the best by %s.", best, stopping.metric)
        prefix = bundle.step_prefix(run.folder, best)
        bundle.restore(model.named_weights(), bundle.Checkpoint(prefix), prefix)
        return predictor, {}, best
    return predictor, answered, run.step
