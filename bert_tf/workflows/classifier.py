"""`run_classifier`: train, evaluate and predict."""

import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.data import batches, records, splits
from bert_tf.data.example import Example
from bert_tf.data.readers import remembering
from bert_tf.inference.devices import Devices, connect
from bert_tf.inference.loading import build_model, build_predictor
from bert_tf.inference.predictor import ModelPredictor, evaluate
from bert_tf.serving import versions
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.encoding import encode, encode_labelled
from bert_tf.text.windows import Features
from bert_tf.training import run_folder
from bert_tf.training.options import Schedule
from bert_tf.training.run_folder import Start
from bert_tf.training.trainer import Trainer
from bert_tf.workflows import classifier_task, dry_run, results, training
from bert_tf.workflows.jobs import ClassifierJob

_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "predict.tf_record"}


def run(job: ClassifierJob, given: Mapping[str, Sequence[Example]] | None = None) -> ModelPredictor:
    """Does what the job asks. Examples `given` for "train" or "dev" stand in for files."""
    devices = connect(job.devices)
    if job.export.export_dir:
        versions.check_folder(job.export.export_dir)
    start = run_folder.open_start(job.run.output_dir, job.model)
    source, tokenizer = start.source, start.source.require_tokenizer()

    # All input is read and checked before the slow work starts.
    examples = {split: list(rows) for split, rows in (given or {}).items()}
    stored_table = source.notes.get("run", {}).get("columns")
    for split in (split for split in job.splits() if split not in examples):
        read = functools.partial(splits.read_split, split, job.files)
        examples[split] = remembering(read, job.table, None if job.trains else stored_table)
    has_pairs = {rows[0].file: rows[0].pair is not None for rows in examples.values()}
    if job.trains:
        task = classifier_task.choose_task(source, job.task, job.files.task_name, examples["train"])
    else:
        task = classifier_task.trained_task(
            source, job.task, job.files.task_name, any(has_pairs.values())
        )
    for file, paired in has_pairs.items():
        classifier_task.check_pairs(task, file, paired)
    windows = {
        split: (encode if split == "test" else encode_labelled)(task, tokenizer, rows, split)
        for split, rows in examples.items()
    }

    scores, step = None, source.step
    if job.trains:
        predictor, scores, step = _train(job, start, task, examples, windows, devices)
    else:
        predictor = build_predictor(source, task, devices)
    if devices.rehearsed_cores:
        sizes = {"dev": job.run.eval_batch_size, "test": job.prediction.predict_batch_size}
        for split in filter(windows.__contains__, sizes):
            dry_run.rehearse_answers(predictor, windows[split], sizes[split])
        return predictor
    if job.evaluates and scores is None:
        scores = evaluate(predictor, task, examples["dev"], windows["dev"], job.run.eval_batch_size)
    answers = None
    if job.predicts:
        size = job.prediction.predict_batch_size
        answers = predictor.answer_windows(windows["test"], size, "Predicting")

    if devices.is_chief:
        folder = job.run.output_dir or "."
        if job.evaluates and scores:
            results.write_scores(folder, scores, step)
        if answers:
            _write_predictions(folder, predictor, examples["test"], answers)
        for split, features in windows.items() if job.run.output_dir else ():
            path = os.path.join(folder, _RECORDS[split])
            records.write_classifier_records(path, features, task.max_seq_length)
        if job.export.export_dir:
            from bert_tf.workflows import export

            model = folder if job.trains or start.resumes else str(job.model.init_checkpoint)
            flags = vars(job.model) | vars(job.task) | {"task_name": job.files.task_name}
            export.after_training(model, job.export, takes_pairs=task.takes_pairs, **flags)
    return predictor


def _train(
    job: ClassifierJob,
    start: Start,
    task: Classification,
    examples: Mapping[str, Sequence[Example]],
    windows: Mapping[str, Features],
    devices: Devices,
) -> tuple[ModelPredictor, dict[str, float] | None, int]:
    options, source, folder, train = (
        job.train,
        start.source,
        str(job.run.output_dir),
        windows["train"],
    )
    ids = train["input_ids"]
    data = run_folder.digest([ids.values, ids.row_splits, train["label_ids"]])
    if start.resumes:
        stored = (source.notes.get("task") or {}) | source.notes.get("run", {})
        run_folder.check_same(folder, stored, task.describe() | {"data": data})
        if difference := classifier_task.head_difference(source, task):
            run_folder.refuse(folder, f"that {difference}")

    size, split = batches.count(train), training.split_batch(options, devices.replicas)
    schedule = Schedule.of_epochs(size, options.train_batch_size, job.epochs)
    new_head = not start.resumes and classifier_task.needs_new_head(source, task)
    model = build_model(
        source,
        task,
        devices,
        fresh=["output_"] * new_head,
        seed=options.seed,
        recompute=options.recompute_activations,
    )
    predictor = ModelPredictor(model, task, source.require_tokenizer(), devices)
    if not training.has_steps_left(start, schedule, folder, "num_train_epochs"):
        return predictor, None, start.step

    plan = batches.shuffled_plan(size, split, schedule.steps, options.seed)
    shape = batches.fixed_shape(train, plan, task.max_seq_length) if devices.static else None
    feed = functools.partial(batches.planned_batches, train, plan[start.step :], shape)
    trainer = Trainer(model, task, feed, schedule, options, devices)
    each_epoch = None
    if "dev" in examples:
        dev = examples["dev"], windows["dev"], job.run.eval_batch_size
        each_epoch = functools.partial(evaluate, predictor, task, *dev)
    notes = {"data": data, "columns": dataclasses.asdict(job.table)}
    scores = training.train_in_folder(folder, start, trainer, notes, each_epoch)
    return predictor, scores, schedule.steps


def _write_predictions(
    folder: str, predictor: ModelPredictor, examples: Sequence[Example], answers: Mapping[str, Any]
) -> None:
    values = answers["probabilities"] if "probabilities" in answers else answers["score"][:, None]
    storage.write_text(os.path.join(folder, "test_results.tsv"), results.as_tsv(values))
    rows = results.answer_rows(predictor.task, examples, answers)
    storage.write_text(os.path.join(folder, "predictions.tsv"), results.as_tsv(rows))
    logging.info("Wrote test_results.tsv and predictions.tsv in %s", os.path.abspath(folder))
