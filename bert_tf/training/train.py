"""`train`: from examples and options to a trained model, with nothing else.

`fine_tune` takes the same steps one by one, and checks its outputs between them.
"""

import dataclasses
from collections.abc import Callable, Mapping

from absl import logging

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.recorded import RecordedText
from bert_tf.tasks.settings import Given
from bert_tf.tasks.splits import EncodedSplit, encode_split
from bert_tf.tasks.table import (
    TRAINABLE,
    can_fit,
    fitting_of,
    reading_of,
    resolve_trained,
    writing_of,
)
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.training import calibration, fitted, held_out, supervised
from bert_tf.training.history import History
from bert_tf.training.job import Job, Start, Trained
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes import distillation
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunFolder

_SHOWN_TOKENS = 60


def train(
    examples: Mapping[str, Examples],
    options: FineTuneOptions,
    devices: Devices,
    start: Start | None = None,
    watch: Callable[[History], None] | None = None,
) -> Trained:
    """Trains in `options.run.output_dir`, or resumes the run that is there.

    `examples` has "train", and may have "dev". `start` spares opening the models again. `watch` is
    called after each evaluation, and may raise to end the run.
    """
    start = start or open_start(options)
    with RunFolder.open(options.run.output_dir, options.inputs, True, devices.writes) as folder:
        run = open_run(folder, options, start)
        job = prepare(examples, task_flags(options, start), options, run, start, devices)
        run.require_room()
        run.watch = watch
        return fit(job)


def fit(job: Job) -> Trained:
    """By the job's --method."""
    if job.options.recipes.method.ends_with_head:
        return fitted.fit(job, train)
    return supervised.fit(job)


def open_start(options: FineTuneOptions) -> Start:
    """Without a model of its own, a student starts as its teacher."""
    name = options.recipes.distillation.teacher if options.trains else None
    if not name:
        return Start(options.model)
    model = options.model
    if not (model.init_checkpoint or model.bert_config_file):
        model = dataclasses.replace(model, init_checkpoint=name)
    return Start(model, teacher=open_weights(ModelOptions(init_checkpoint=name)))


def task_flags(options: FineTuneOptions, start: Start) -> Given:
    return {**distillation.labels_of(start.teacher), **options.task}


def open_run(folder: RunFolder, options: FineTuneOptions, start: Start) -> Run:
    if not options.trains:
        return Run.open(folder, start.model, False, options.run.overwrite, opened=start.weights)
    changes = options.recipes.config_changes
    run = Run.open(folder, start.model, True, options.run.overwrite, changes, start.weights)
    layers = options.recipes.distillation.layers
    if layers and not run.resumes:
        run.weights = distillation.keep_layers(run.weights, layers)
    return run


def prepare(
    examples: Mapping[str, Examples],
    given: Given,
    options: FineTuneOptions,
    run: Run,
    start: Start,
    devices: Devices,
) -> Job:
    """Decides the task, holds out dev, and encodes. All rows are checked here, before any step."""
    task_type = TRAINABLE[options.task_name]
    if options.trains:
        task = reading_of(task_type).resolve(run.weights, given, examples["train"])
    else:
        task = resolve_trained(task_type, run.weights, given, next(iter(examples.values())))

    fraction = options.files.dev_fraction
    run.learned_at_start = learned_by(run.initial, task, examples, fraction)
    learned = run.learned_at_start | learned_by(start.teacher, task, examples, fraction)
    if run.resumes:
        learned |= learned_by(run.weights, task, examples, fraction, has_start=bool(run.initial))
    examples, run.learned = _hold_out(examples, task, learned, run, options)
    _check_recipes(options, task, examples.get("dev", ()))
    if options.trains:
        _check_method(options, task, "unlabelled" in examples)

    tokenizer = run.weights.require_tokenizer()
    # The model learns nothing of a test set's labels, which need not even be its own.
    splits = {
        name: encode_split(task, tokenizer, rows, name, labelled=name in ("train", "dev"))
        for name, rows in examples.items()
    }
    if "train" in splits:
        _show_first(splits["train"], tokenizer)
    return Job(options, devices, dataclasses.replace(start, weights=run.initial), run, task, splits)


def _hold_out(
    examples: Mapping[str, Examples],
    task: Task,
    learned: LearnedRows,
    run: Run,
    options: FineTuneOptions,
) -> tuple[dict[str, Examples], LearnedRows]:
    """The splits, with a dev that can be scored; and all that the model will have learned."""
    has_dev_file = "dev" in examples
    examples = held_out.with_dev(examples, options.files.dev_fraction, task, learned, run.weights)
    if options.trains:
        learned |= LearnedRows(keys_of(examples["train"], task.what_is_learned))
    whole_dev = examples.get("dev")
    if not whole_dev:
        return examples, learned
    if not has_dev_file:
        learned |= LearnedRows(held=keys_of(whole_dev, task.what_is_learned))
    scores_every_row = options.scores_every_row or isinstance(whole_dev[0].text, RecordedText)
    if not scores_every_row or any(calibration.asked_for(options)):
        examples["dev"] = held_out.unlearned(whole_dev, task, learned)
    if len(examples["dev"]) < len(whole_dev) and writing_of(task).output_names(["dev"]):
        examples.setdefault("test", whole_dev)  # Every question still gets its answer.
    return examples, learned


def _check_recipes(options: FineTuneOptions, task: Task, dev: Examples) -> None:
    flags = options.recipes.imbalance.non_default()
    if flags and not task.has_classes:
        raise UserError(f"--{min(flags)} needs classes, and this task learns a number. Drop it.")
    if not dev and options.trains and options.recipes.stopping.non_default():
        raise UserError("Stopping needs dev rows. Give --dev_file or --dev_fraction.")
    for example in dev:
        if example.is_made:
            raise UserError(
                f"{example.where}: this dev row was made by augment. Evaluate on real rows."
            )


def _check_method(options: FineTuneOptions, task: Task, has_unlabelled: bool) -> None:
    method = options.recipes.method
    fitting = fitting_of(task) if can_fit(task) else None
    has_classes = fitting and task.has_classes
    if has_unlabelled and not (has_classes or options.recipes.distillation.teacher):
        raise UserError("--unlabelled_file needs a --teacher to label it, or a task with classes.")
    if method.method == "fine_tuning":
        return
    if not fitting:
        raise UserError(f"--method={method.method} does not go with --prompt or --head. Drop one.")
    if method.self_training and not fitting.has_one_class_a_row:
        raise UserError("--self_training needs one class for each row. Drop it.")
    if method.method == "contrastive" and (task.takes_pairs or not fitting.has_one_class_a_row):
        raise UserError(
            "--method=contrastive needs single texts, with one class each. Use head_first."
        )
    if method.label_names_as_rows and not fitting.name_rows():
        raise UserError("--label_names_as_rows needs single texts, and labels of words. Drop it.")


def _show_first(split: EncodedSplit, tokenizer: Tokenizer) -> None:
    example = split.examples[0]
    ids = split.windows["input_ids"].row(0)
    tokens = [tokenizer.vocabulary.pieces[number].strip() for number in ids[:_SHOWN_TOKENS]]
    if len(ids) > _SHOWN_TOKENS:
        tokens.append("...")
    label = example.label
    if label is None:
        label = " ".join(span.label for span in (example.spans or ())[:_SHOWN_TOKENS])
    logging.info("%s, as the model sees it: %s -> %s", example.where, " ".join(tokens), label)
