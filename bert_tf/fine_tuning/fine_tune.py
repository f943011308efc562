"""Read, check, train, evaluate, write: the same story for every task that learns from labels."""

import dataclasses
from collections.abc import Mapping

from absl import logging

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.locate import newest_checkpoint
from bert_tf.fine_tuning import provenance, reading, writing
from bert_tf.inference import versions
from bert_tf.inference.engines.keras_model import as_predictor
from bert_tf.inference.predictor import Predictor
from bert_tf.reports.facts import Outcome, score_sample
from bert_tf.runtime.devices import Devices, connect, connect_unannounced
from bert_tf.tasks.task import Answered, Examples
from bert_tf.training import calibration, initial_scores
from bert_tf.training.evaluator import Evaluator, decoded_by
from bert_tf.training.head_fit import with_centres
from bert_tf.training.job import Job, Start, Trained
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.train import fit, open_run, open_start, prepare, task_flags
from bert_tf.tuning import auto_recipe, folds, selection, subruns, trials
from bert_tf.tuning.selected import Selected
from bert_tf.tuning.selection import Selection


def fine_tune(
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples] = {},
    start: Start | None = None,
    search: Selection | Selected | None = None,
) -> Predictor:
    """Splits `in_memory`, and the models of a `start`, are not read again.

    A `Selection` replaces the options by those of its winner, once they have been checked.
    """
    subruns.check(options)
    devices = connect(options.devices, output_dir=options.run.output_dir)
    if options.export.export_dir:
        versions.check_folder(options.export.export_dir)
    changes_model = options.trains or any(calibration.asked_for(options))
    output_dir = options.run.output_dir
    with RunFolder.open(output_dir, options.inputs, changes_model, devices.writes) as folder:
        if not isinstance(search, Selection):
            _announce(options)
        job = _checked(folder, options, in_memory, start or open_start(options), devices, search)
        if isinstance(search, Selection):
            folder.require_free(*selection.NAMES)
            search, options, start = search.run(job)
            _announce(options)
            devices = connect_unannounced(options.devices, {})
            job = _checked(folder, options, in_memory, start, devices, search)
        elif options.trains and devices.writes and not newest_checkpoint(folder.path):
            selection.forget(folder)
        assigned = search.assigned if search else folds.assign_rows(job)
        _announce_length(job, 1 if search else options.recipes.repeats.folds or 1)

        if options.recipes.repeats.trials:
            job = _with_options(job, trials.search(job))
        job.run.provenance = provenance.of(job) if options.trains else None
        trained = fit(job) if options.trains else _as_stored(job)
        if calibration.asked_for(options).find_scope:
            trained = Trained(
                with_centres(job, trained.model, job.splits["train"].windows), trained.step
            )
        crossed = None
        if assigned is not None:
            held_out = search.held_out(job) if search else folds.run(job, assigned)
            crossed = folds.crossed(job, trained.model.task, assigned, held_out)
        outcome = _evaluate(job, trained, crossed, search)

        if devices.writes:
            closing = writing.write_results(job, outcome)
            _export(job, outcome.model)
            if closing:
                logging.info("%s", closing)
    return _predictor(job, outcome.model)


def _checked(
    folder: RunFolder,
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples],
    start: Start,
    devices: Devices,
    search: Selection | Selected | None,
) -> Job:
    """All input, and the room for all output, is checked before the slow work starts."""
    run = open_run(folder, options, start)
    given = task_flags(options, start)
    examples, given = reading.read(options, given, in_memory, run.weights, run.resumes)
    job = prepare(examples, given, options, run, start, devices)
    calibration.check(job)
    if folder.changes_model:
        run.require_room()
    folder.require_free(*writing.result_names(job, is_searched=bool(search)))
    return job


def _announce(options: FineTuneOptions) -> None:
    if options.is_by_recipe:
        logging.info("The auto recipe chose:\n  %s", options.command.text)


def _announce_length(job: Job, runs: int) -> None:
    if job.options.is_by_recipe and not job.options.recipes.method.ends_with_head:
        logging.info("%s", auto_recipe.expected_length(job, runs))


def _with_options(job: Job, options: FineTuneOptions) -> Job:
    """The trials may have cleared the folder, so its run is opened again."""
    run = open_run(job.run.files, options, job.start)
    run.learned, run.learned_at_start = job.run.learned, job.run.learned_at_start
    return job._replace(options=options, run=run)


def _as_stored(job: Job) -> Trained:
    weights = job.run.weights
    model = Evaluator.of(weights, job.task, job.devices, job.options.run.eval_batch_size)
    return Trained(model, weights.step)


def _evaluate(
    job: Job, trained: Trained, crossed: folds.CrossValidation | None, selected: Selected | None
) -> Outcome:
    """Calibrates too, since all the answers rest on that."""
    options, model = job.options, trained.model
    calibrates = any(calibration.asked_for(options))
    answered: dict[str, Answered] = {}
    if "dev" in job.splits and (options.evaluates or options.trains or calibrates):
        answered["dev"] = trained.on_dev or model.answer(job.splits["dev"])
    if calibrates:
        held_out = list(crossed.held_out) if crossed else []
        # Typed folds leave dev a fair test, unless it may hold the only rows of no class.
        wants_dev = "dev" in answered and (selected or "none_label" in options.task)
        is_fair = wants_dev and not job.learned_count(answered["dev"].examples)
        if is_fair or ("dev" in answered and not crossed):
            held_out.append(answered["dev"])
        model = dataclasses.replace(model, task=calibration.calibrate(job, model.task, held_out))
        answered = {name: decoded_by(model.task, rows) for name, rows in answered.items()}

    scores = model.scores(answered["dev"]) if "dev" in answered else {}
    before = initial_scores.on_dev(job) if options.trains else {}
    sample = score_sample(job, model) if options.trains and (scores or crossed) else None
    if "test" in job.splits:
        predicting = dataclasses.replace(model, batch_size=options.predict_batch_size)
        answered["test"] = predicting.answer(job.splits["test"], "Predicting")
    return Outcome(model, trained.step, answered, scores, before, sample, crossed, selected)


def _export(job: Job, model: Evaluator) -> None:
    options = job.options
    if options.export.export_dir:
        from bert_tf.export import exporting  # It loads tensorflow-text.

        exporting.after_training(job.run.trained_model(options.model), model.task, options.export)


def _predictor(job: Job, model: Evaluator) -> Predictor:
    predictor = as_predictor(model.model, model.task, job.tokenizer, job.devices)
    predictor.learned = job.run.learned or LearnedRows()
    predictor.columns = job.run.weights.metadata.columns
    predictor.provenance = job.run.stored_provenance
    if job.options.trains:
        predictor.columns = dataclasses.asdict(job.options.training.table)
    return predictor
