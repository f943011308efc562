"""Read, check, train, evaluate, write: the same story for every task that learns from labels."""

import dataclasses
from collections.abc import Mapping

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.fine_tuning import reading, writing
from bert_tf.inference import versions
from bert_tf.inference.engines.keras_model import as_predictor
from bert_tf.inference.predictor import Predictor
from bert_tf.reports.facts import Outcome, score_sample
from bert_tf.runtime.devices import connect
from bert_tf.tasks.task import Answered, Examples
from bert_tf.training import calibration, initial_scores
from bert_tf.training.evaluator import Evaluator, decoded_by
from bert_tf.training.job import Job, Start, Trained
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.supervised import fit
from bert_tf.training.train import open_run, open_start, prepare, task_flags
from bert_tf.tuning import folds, subruns, trials


def fine_tune(
    options: FineTuneOptions, in_memory: Mapping[str, Examples] = {}, start: Start | None = None
) -> Predictor:
    """Splits `in_memory`, and the models of a `start`, are not read again."""
    subruns.check(options)
    devices = connect(options.devices, output_dir=options.run.output_dir)
    if options.export.export_dir:
        versions.check_folder(options.export.export_dir)
    changes_model = options.trains or any(calibration.asked_for(options))
    output_dir = options.run.output_dir
    with RunFolder.open(output_dir, options.inputs, changes_model, devices.writes) as folder:
        # All input, and the room for all output, is checked before the slow work starts.
        start = start or open_start(options)
        run = open_run(folder, options, start)
        given = task_flags(options, start)
        examples, given = reading.read(options, given, in_memory, run.weights, run.resumes)
        job = prepare(examples, given, options, run, start, devices)
        calibration.check(job)
        assigned = folds.assign_rows(job)
        if changes_model:
            run.require_room()
        folder.require_free(*writing.result_names(job))

        if options.recipes.repeats.trials:
            job = _with_options(job, trials.search(job))
        trained = fit(job) if options.trains else _as_stored(job)
        crossed = folds.run(job, assigned) if assigned is not None else None
        outcome = _evaluate(job, trained, crossed)

        if devices.writes:
            writing.write_results(job, outcome)
            _export(job, outcome.model)
    return _predictor(job, outcome.model)


def _with_options(job: Job, options: FineTuneOptions) -> Job:
    """The trials may have cleared the folder, so its run is opened again."""
    run = open_run(job.run.files, options, job.start)
    run.learned, run.learned_at_start = job.run.learned, job.run.learned_at_start
    return job._replace(options=options, run=run)


def _as_stored(job: Job) -> Trained:
    weights = job.run.weights
    model = Evaluator.of(weights, job.task, job.devices, job.options.run.eval_batch_size)
    return Trained(model, weights.step)


def _evaluate(job: Job, trained: Trained, crossed: folds.CrossValidation | None) -> Outcome:
    """Calibrates too, since all the answers rest on that."""
    options, model = job.options, trained.model
    calibrates = any(calibration.asked_for(options))
    answered: dict[str, Answered] = {}
    if "dev" in job.splits and (options.evaluates or options.trains or calibrates):
        answered["dev"] = trained.on_dev or model.answer(job.splits["dev"])
    if calibrates:
        held_out = crossed.held_out if crossed else [answered["dev"]]
        model = dataclasses.replace(model, task=calibration.calibrate(job, model.task, held_out))
        answered = {name: decoded_by(model.task, rows) for name, rows in answered.items()}

    scores = model.scores(answered["dev"]) if "dev" in answered else {}
    before = initial_scores.on_dev(job) if options.trains else {}
    sample = score_sample(job, model) if options.trains and scores else None
    if "test" in job.splits:
        predicting = dataclasses.replace(model, batch_size=options.predict_batch_size)
        answered["test"] = predicting.answer(job.splits["test"], "Predicting")
    return Outcome(model, trained.step, answered, scores, before, sample, crossed)


def _export(job: Job, model: Evaluator) -> None:
    options = job.options
    if options.export.export_dir:
        from bert_tf.export import exporting  # It loads tensorflow-text.

        exporting.after_training(job.run.trained_model(options.model), model.task, options.export)


def _predictor(job: Job, model: Evaluator) -> Predictor:
    predictor = as_predictor(model.model, model.task, job.tokenizer, job.devices)
    predictor.learned = job.run.learned or LearnedRows()
    predictor.columns = job.run.weights.metadata.columns
    if job.options.trains:
        predictor.columns = dataclasses.asdict(job.options.training.table)
    return predictor
