"""Trains a task on its encoded examples, in a run."""

import dataclasses
import functools
import json
from collections.abc import Mapping

from absl import logging

from bert_tf.batching import batches
from bert_tf.checkpoints.fingerprints import digest_of
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tensors import restore
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import Runner
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import head_mismatch, learning_of, new_weights, scoring_of
from bert_tf.tasks.task import Answered, Task
from bert_tf.text.windows import count
from bert_tf.training import initial_scores
from bert_tf.training.evaluator import Evaluator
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
) -> tuple[Evaluator, dict[str, Answered], int]:
    """The model of the best step, or else the last; its answers, where it has run; and the step."""
    options, epochs, table = supervised
    learning = learning_of(task)
    stopping, layout = (
        Stopping.of(recipes.stopping, scoring_of(task).metrics),
        batch_layout(options, devices),
    )
    data = TrainingData(task, splits["train"], run.weights, teacher, recipes, table, options.seed)
    size = len(splits["train"].examples) if learning.epochs_count_examples else len(data)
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
    if run.resumes and (mismatch := head_mismatch(task, run.weights)):
        run.refuse(f"that {mismatch}")

    fresh = () if run.resumes else new_weights(task, run.weights)
    if fresh:
        auto.warn_of_few_steps(schedule.steps, epochs.num_train_epochs, size, run.weights.config)
    if recipes.rates.lora_rank and options.learning_rate < 1e-4:
        logging.warning("LoRA learns little at this rate. Try --learning_rate=3e-4.")
    model = build_model(
        run.weights,
        learning,
        devices,
        fresh,
        options.seed,
        options.recompute_activations,
        trains=not run.resumes,
    )
    evaluator = Evaluator(task, Runner(model, devices), eval_batch_size)
    answered: dict[str, Answered] = {}

    def score() -> dict[str, float]:
        answered.clear()  # The last outputs can be large.
        answered["dev"] = evaluator.answer(splits["dev"])
        return evaluator.scores(answered["dev"])

    if run.resumes and stopping.metric:
        run.catch_up(schedule, score, stopping, devices.writes)
    if not stopping.is_over(run.history) and run.has_steps_left(schedule, "num_train_epochs"):
        windows = data.windows(devices, options.train_batch_size)
        windows, width = learning.training_rows(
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
        rows = count(windows) // width
        plan = batches.shuffled_plan(rows, layout, schedule.steps, options.seed)
        plan = batches.of_rows(plan, width)
        shape = batches.fixed_shape(windows, plan, task.max_seq_length) if devices.static else None
        feed = functools.partial(batches.planned_batches, windows, plan[run.step :], shape)
        with devices.scope():
            changes = compose(learning, model, teacher, schedule, recipes, options.seed)
        used = used_rows(model, windows, run.weights.tensors if run.resumes else {}, devices)
        changes = changes._replace(used_rows=used)
        trainer = Trainer(model, learning, feed, schedule, options, devices, changes)
        run.train(trainer, record, score if "dev" in splits else None, stopping)
    elif run.metadata.task:  # A finished run may have tuned its thresholds since.
        evaluator = dataclasses.replace(evaluator, task=task.of(run.metadata.task.settings))

    if stopping.is_over(run.history):
        logging.info("Stopped early at step %d: %s no longer improved.", run.step, stopping.metric)
    if (best := stopping.best(run.history)) and best != run.step:
        logging.info("Keeping the model of step %d, the best by %s.", best, stopping.metric)
        prefix = bundle.step_prefix(run.folder, best)
        restore(model.named_weights(), bundle.Checkpoint(prefix), prefix)
        return evaluator, {}, best
    return evaluator, answered, run.step
