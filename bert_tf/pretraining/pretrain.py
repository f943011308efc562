"""Trains and evaluates on pre-training records."""

import dataclasses
import functools
from typing import Any

from absl import logging

from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.config import dropout_settings
from bert_tf.model.heads import TaskModel
from bert_tf.outputs import Inputs
from bert_tf.pretraining import feeding, head_start
from bert_tf.pretraining.evaluation import Evaluation
from bert_tf.pretraining.frequencies import TokenSample, sample_tokens
from bert_tf.pretraining.options import PretrainingOptions, PretrainOptions
from bert_tf.pretraining.outcome import Outcome
from bert_tf.pretraining.record_files import RecordFiles, check_labels, open_records
from bert_tf.pretraining.stream_position import StreamPosition
from bert_tf.pretraining.survey import naming_bad_files
from bert_tf.reports import page
from bert_tf.reports.facts import Facts
from bert_tf.runtime.devices import Devices, connect
from bert_tf.tasks import results
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.tasks.table import reading_of
from bert_tf.training.options import RunOptions
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trainer import Trainer


def pretrain(options: PretrainOptions, inputs: Inputs) -> Facts | None:
    """Returns the facts of the report, if this process wrote one."""
    devices = connect(options.devices, **options.shared_paths)
    with RunFolder.open(
        options.run.output_dir, inputs, options.run.do_train, devices.writes
    ) as folder:
        return _pretrain(options, folder, devices)


def _pretrain(options: PretrainOptions, folder: RunFolder, devices: Devices) -> Facts | None:
    trains = options.run.do_train
    train = options.train
    run, task = open_run(folder, options.run, options.model, options.objective)
    weights = run.weights
    _check_before_training(options, run, folder)
    files = open_records(options.records, weights, stored_options(run).get("records"))
    position = StreamPosition.of(
        run, files.fingerprint, train.train_batch_size, train.seed, options.objective.pack_records
    )
    schedule = dataclasses.replace(
        options.steps.schedule,
        steps_per_pass=feeding.steps_per_pass(options, files),
        data_since=position.since,
    )
    record = RunRecord(
        options=_resume_keys(options, files, devices), stream=dataclasses.asdict(position)
    )
    if trains:
        run.check_resumable(Metadata(task.record(), record))

    evaluates = options.run.do_eval or bool(options.records.eval_file)
    sample = None
    if options.records.input_file and (evaluates or options.objective.head_start):
        sample = sample_tokens(files.training, weights.config.vocab_size)
    model = _build_model(options, weights, task, devices, sample)
    evaluation = _evaluation(options, task, model, devices, files, sample)
    outcome = Outcome(options, run, files, evaluation)

    step = weights.step
    with naming_bad_files([*files.training.paths, *files.scored.paths], weights.config.vocab_size):
        if trains and run.has_steps_left(schedule, options.steps.length_flag):
            check_labels(files.training, task)
            run.scratch = [feeding.BOOKMARKS]
            feed = feeding.feed_of(options, run, task, files.training, position, devices)
            trainer = Trainer(model, task, feed, schedule, train, devices)
            if evaluates and not run.resumes:
                outcome.note_start()
            evaluate = evaluation.scores if options.records.eval_file else None
            run.train(trainer, record, evaluate, Stopping())
            step = run.step
        is_scored = options.run.do_eval or (trains and step in run.history.scores)
        scores = outcome.scores(step) if is_scored else {}
    if not devices.writes:
        return None

    if scores:
        results.write_scores(folder, scores, step)
    facts = outcome.facts(step, scores, schedule.passes_at(step), position.since)
    closing = page.write(folder, facts)
    if options.export.export_dir:
        from bert_tf.export import exporting

        vectors = reading_of(Embedding).resolve(weights, {})
        exporting.after_training(run.trained_model(options.model), vectors, options.export)
    logging.info("%s", closing)
    return facts


def open_run(
    folder: RunFolder, options: RunOptions, model: ModelOptions, objective: PretrainingOptions
) -> tuple[Run, Pretraining]:
    """A run goes on, and is evaluated, with the objective that it had."""
    trains = options.do_train
    given = Pretraining.own(objective.non_default())
    run = Run.open(folder, model, trains, options.overwrite)
    weights = run.weights
    stored = run.weights.metadata.settings_of(Pretraining.name)
    if not weights.tensors and not trains:
        raise UserError(
            "There is no trained model to evaluate. Give --init_checkpoint or --do_train."
        )
    if objective.head_start and weights.tensors and not run.resumes:
        raise UserError(
            f"--head_start is for a new model, and {weights.origin} is trained. Drop it."
        )
    if objective.pre_layer_norm and not weights.config.pre_layer_norm:
        if weights.tensors:
            raise UserError(
                f"{weights.origin} normalises after each block. --pre_layer_norm is for a new "
                "model: give --bert_config_file alone, and a new --output_dir."
            )
        config = dataclasses.replace(weights.config, pre_layer_norm=True)
        run.weights = dataclasses.replace(weights, config=config)
    settings = stored | given if run.resumes or not trains else given
    return run, Pretraining.resolve(weights, settings)


def stored_options(run: Run) -> dict[str, Any]:
    return dict(run.metadata.run.options or {}) if run.metadata.run else {}


def _check_before_training(options: PretrainOptions, run: Run, folder: RunFolder) -> None:
    """Refuses now what would otherwise fail after the slow work."""
    if options.run.do_train:
        run.require_room()
        folder.require_free(page.REPORT, feeding.BOOKMARKS)
    if options.run.do_eval or options.records.eval_file:
        folder.require_free(results.SCORES)
    if options.export.export_dir:
        versions.check_folder(options.export.export_dir)
        run.weights.require_tokenizer()


def _resume_keys(options: PretrainOptions, files: RecordFiles, devices: Devices) -> dict[str, Any]:
    keys: dict[str, Any] = options.steps.schedule.length
    for group in (options.train, options.steps, options.objective):
        keys |= group.resume_keys()
    return keys | {"precision": devices.precision, "records": files.fingerprint}


def _build_model(
    options: PretrainOptions,
    weights: SavedWeights,
    task: Pretraining,
    devices: Devices,
    sample: TokenSample | None,
) -> TaskModel:
    fresh = _missing_heads(weights, task, options.run.do_train)
    rates = dropout_settings(options.objective.encoder_dropout, options.objective.attention_dropout)
    if rates:
        weights = dataclasses.replace(weights, config=dataclasses.replace(weights.config, **rates))
    train = options.train
    model = build_model(
        weights, task, devices, fresh, train.seed, train.recompute_activations, trains=True
    )
    if options.objective.head_start and sample and not weights.tensors:
        head_start.apply(model.named_weights(), weights.config, sample, train.seed)
    return model


def _missing_heads(weights: SavedWeights, task: Pretraining, trains: bool) -> list[str]:
    missing = [s for s in task.heads if not any(name.startswith(s) for name in weights.tensors)]
    if not weights.tensors:  # A new model has none yet.
        return missing
    for head in filter(None, map(task.heads.get, missing)):
        if not trains:
            raise UserError(f"{weights.origin} has no {head} head to evaluate. Train it first.")
        logging.warning("%s has no %s head: training a new one.", weights.origin, head)
    return missing


def _evaluation(
    options: PretrainOptions,
    task: Pretraining,
    model: TaskModel,
    devices: Devices,
    files: RecordFiles,
    sample: TokenSample | None,
) -> Evaluation:
    """Held-out records once each, or else some training batches, as in Google's BERT code."""
    records = options.records
    size = options.run.eval_batch_size
    count = files.scored.records if records.eval_file else records.max_eval_steps * size
    prepare = functools.partial(feeding.prepare, task, None)
    log_frequencies = sample.log_frequencies if sample else None
    return Evaluation(task, model, devices, files.scored, count, size, prepare, log_frequencies)
