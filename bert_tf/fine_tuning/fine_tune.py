"""Read, encode, train, evaluate, write: the same story for every task that learns from labels."""

import dataclasses
from collections.abc import Callable, Mapping

from bert_tf.batching import records
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.learned_rows import LearnedRows, keys_of
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines.keras_model import as_predictor
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.splits import labelled_rows
from bert_tf.reports import page
from bert_tf.reports.evaluation import ROW_SCORES, Evaluation
from bert_tf.reports.facts import gather, score_sample
from bert_tf.runtime.devices import Devices, connect
from bert_tf.tasks import results
from bert_tf.tasks.learned import learned_by
from bert_tf.tasks.recorded import RecordedText
from bert_tf.tasks.settings import Given
from bert_tf.tasks.splits import EncodedSplit
from bert_tf.tasks.table import TRAINABLE, reading_of, resolve_trained, scoring_of, writing_of
from bert_tf.tasks.task import Answered, Examples, Task
from bert_tf.training import calibration, held_out, initial_scores, reading
from bert_tf.training.evaluator import Evaluator, decoded_by
from bert_tf.training.history import History
from bert_tf.training.options import FineTuneOptions
from bert_tf.training.recipes import distillation
from bert_tf.training.recipes.options import RecipeOptions
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.supervised import train
from bert_tf.tuning import folds, subruns


def fine_tune(
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples] = {},
) -> Predictor:
    """Examples `in_memory`, for "train" or "dev", stand in for files."""
    subruns.check(options)
    devices = connect(options.devices, output_dir=options.run.output_dir)
    if options.export.export_dir:
        versions.check_folder(options.export.export_dir)
    changes = options.trains or any(calibration.asked_for(options))
    with RunFolder.open(options.run.output_dir, options.inputs, changes, devices.writes) as folder:
        model, run = _fine_tune(options, in_memory, folder, devices, False, None)
    predictor = as_predictor(model.model, model.task, run.weights.require_tokenizer(), devices)
    predictor.learned = run.learned or LearnedRows()
    predictor.columns = (
        dataclasses.asdict(options.training.table)
        if options.trains
        else run.weights.metadata.columns
    )
    return predictor


def _train_only(
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples],
    *,
    watch: Callable[[History], None] | None = None,
) -> Evaluator:
    devices = connect(options.devices, output_dir=options.run.output_dir)
    with RunFolder.open(options.run.output_dir, options.inputs, True, devices.writes) as folder:
        return _fine_tune(options, in_memory, folder, devices, True, watch)[0]


def _fine_tune(
    options: FineTuneOptions,
    in_memory: Mapping[str, Examples],
    folder: RunFolder,
    devices: Devices,
    only_trains: bool,
    watch: Callable[[History], None] | None,
) -> tuple[Evaluator, Run]:
    task_type = TRAINABLE[options.task_name]
    recipes, trains, batch_size = options.recipes, options.trains, options.run.eval_batch_size
    run, teacher = _open(folder, options)

    # Read, and encode. All input is checked here, before the slow work starts.
    given: Given = {**distillation.labels_of(teacher), **options.task}
    files, table = options.files, options.training.table
    examples, given = reading.read(task_type, options.splits, files, table, given, run, trains)
    examples = {**options.examples, **in_memory, **examples}
    if trains:
        task = reading_of(task_type).resolve(run.weights, given, examples["train"])
    else:
        task = resolve_trained(task_type, run.weights, given, next(iter(examples.values())))
    at_start = learned_by(run.initial, task, examples, files.dev_fraction)
    examples, learned = _hold_out(examples, task, run, at_start, teacher, options)
    _check_recipes(recipes, task, examples.get("dev", ()), trains)
    splits = reading.encode(task, run.weights.require_tokenizer(), examples)
    learned_in_dev = int(learned.among(examples.get("dev", ()), task.what_is_learned).sum())
    to_tune = calibration.wanted(options, task, splits.get("dev"), learned_in_dev, run)
    if count := recipes.repeats.folds:
        assigned = folds.assign(examples["train"], count, task.what_is_learned, at_start)
    if trains or any(to_tune):
        run.require_room()
    if not only_trains:
        folder.require_free(*_result_names(options, task, examples))

    # Train.
    if recipes.repeats.trials:
        from bert_tf.tuning import trials

        options = trials.search(_train_only, options, task, splits, run, devices)
        run, teacher = _open(folder, options)
    run.watch, run.learned, run.learned_at_start = watch, learned, at_start
    answered: dict[str, Answered] = {}
    if trains:
        model, answered, step = train(
            run, task, splits, teacher, options.training, recipes, devices, batch_size
        )
    else:
        model, step = Evaluator.of(run.weights, task, devices, batch_size), run.weights.step
    if only_trains:
        return model, run
    crossed = None
    if count:
        in_folder = subruns.Parts(_train_only, folder, devices)
        crossed = folds.run(
            in_folder, options, task, splits, run.weights.require_tokenizer(), assigned, to_tune
        )
    task = model.task

    # Evaluate, tune, and predict.
    if (dev := splits.get("dev")) and (options.evaluates or trains or any(to_tune)):
        answered["dev"] = answered.get("dev") or model.answer(dev)
    if any(to_tune):
        unseen = crossed.held_out if crossed else [answered["dev"]]
        task = calibration.tune(task, unseen, to_tune, run, devices.writes)
        model = dataclasses.replace(model, task=task)
        answered = {name: decoded_by(task, a) for name, a in answered.items()}
    on_dev = answered.get("dev")
    scores = model.scores(on_dev) if on_dev else {}
    before = initial_scores.scores(run, task, dev, devices, batch_size) if trains else {}
    sample = (
        score_sample(model, run.weights.require_tokenizer(), splits["train"])
        if trains and on_dev
        else None
    )
    if test := splits.get("test"):
        answered["test"] = dataclasses.replace(model, batch_size=options.predict_batch_size).answer(
            test, "Predicting"
        )
    if not devices.writes:
        return model, run

    # Write.
    if scores and options.evaluates:
        results.write_scores(folder, scores | initial_scores.as_lines(before), step)
    writing_of(task).write_outputs(folder, answered)
    if crossed:
        folds.write(folder, task, crossed)
    test_rows, test_scores = [], {}
    if test:
        test_rows = _rows_to_score(test.examples, task, learned)
        test_scores = results.write_test_scores(
            folder, scoring_of(task), answered["test"], test_rows
        )
    if folder.is_named:
        if options.writes_records:
            _write_records(folder, task, splits)
        if held := on_dev or crossed:
            Evaluation.of(task, held.examples, held.answers).write(folder, step)
        if trains or scores:
            if before:  # Only for the report: no checkpoint has this step.
                run.history.scores = {0: before} | run.history.scores
            by_split = {"dev": scores, "test": test_scores}
            facts = gather(
                options, run, step, task, splits, on_dev, by_split, sample, crossed, test_rows
            )
            page.write(folder, facts)
    if options.export.export_dir:
        from bert_tf.export import exporting

        exporting.after_training(run.trained_model(options.model), task, options.export)
    return model, run


def _open(folder: RunFolder, options: FineTuneOptions) -> tuple[Run, SavedWeights | None]:
    """The run, and its teacher if it has one."""
    model, recipes, overwrite = options.model, options.recipes, options.run.overwrite
    if not options.trains:
        return Run.open(folder, model, False, overwrite), None
    teacher, layers = None, recipes.distillation.layers
    if name := recipes.distillation.teacher:
        teacher = open_weights(ModelOptions(init_checkpoint=name))
        if not (model.init_checkpoint or model.bert_config_file):
            model = dataclasses.replace(model, init_checkpoint=name)
    run = Run.open(folder, model, True, overwrite, recipes.config_changes)
    if layers and not run.resumes:
        run.weights = distillation.keep_layers(run.weights, layers)
    return run, teacher


def _hold_out(
    examples: Mapping[str, Examples],
    task: Task,
    run: Run,
    at_start: LearnedRows,
    teacher: SavedWeights | None,
    options: FineTuneOptions,
) -> tuple[dict[str, Examples], LearnedRows]:
    """The splits, with a dev that can be scored; and all that the model will have learned."""
    fraction = options.files.dev_fraction
    learned = at_start | learned_by(teacher, task, examples, fraction)
    if run.resumes:
        learned |= learned_by(run.weights, task, examples, fraction, has_start=bool(run.initial))
    has_dev_file = "dev" in examples
    examples = held_out.with_dev(examples, fraction, task, learned, run.weights)
    if options.trains:
        learned |= LearnedRows(keys_of(examples["train"], task.what_is_learned))
    whole = examples.get("dev")
    if not whole:
        return examples, learned
    if not has_dev_file:
        learned |= LearnedRows(held=keys_of(whole, task.what_is_learned))
    is_googles = options.scores_every_row or isinstance(whole[0].text, RecordedText)
    if not is_googles or any(calibration.asked_for(options)):
        examples["dev"] = held_out.unlearned(whole, task, learned)
    if len(examples["dev"]) < len(whole) and writing_of(task).output_names(["dev"]):
        examples.setdefault("test", whole)  # Every question still gets its answer.
    return examples, learned


def _check_recipes(recipes: RecipeOptions, task: Task, dev: Examples, trains: bool) -> None:
    if (flags := recipes.imbalance.non_default()) and not task.has_classes:
        raise UserError(f"--{min(flags)} needs classes, and this task learns a number. Drop it.")
    if not dev and trains and recipes.stopping.non_default():
        raise UserError("Stopping needs dev rows. Give --dev_file or --dev_fraction.")
    if made := next((example for example in dev if example.is_made), None):
        raise UserError(f"{made.where}: this dev row was made by augment. Evaluate on real rows.")


def _result_names(
    options: FineTuneOptions, task: Task, examples: Mapping[str, Examples]
) -> list[str]:
    """The files and folders that the command will write, beside the model."""
    names, count = writing_of(task).output_names(examples), options.recipes.repeats.folds
    if "dev" in examples and options.evaluates:
        names.append(results.SCORES)
    if "test" in examples and labelled_rows(examples["test"]):
        names.append(results.TEST_SCORES)
    if count:
        names += [results.FOLD_SCORES, results.SUSPECTS, *folds.names(count)]
    if options.run.output_dir and ("dev" in examples or count):
        names.append(ROW_SCORES)
    if options.trains:
        names.append(page.REPORT)
    return names


def _rows_to_score(test: Examples, task: Task, learned: LearnedRows) -> list[int]:
    labelled = labelled_rows(test)
    wanted = set(labelled)
    rows = [example for number, example in enumerate(test) if number in wanted]
    is_scored = learned.to_score(rows, task.what_is_learned)
    return [number for number, scored in zip(labelled, is_scored, strict=True) if scored]


def _write_records(folder: RunFolder, task: Task, splits: Mapping[str, EncodedSplit]) -> None:
    """Google's own stay, since they show the length that its model was trained with."""
    for split_name, split in splits.items():
        name = writing_of(task).record_names.get(split_name)
        if name and folder.is_free(name) and not isinstance(split.examples[0].text, RecordedText):
            with folder.draft_of(name) as draft:
                columns = writing_of(task).record_columns(split_name, split.examples, split.windows)
                records.write_windows(draft, split.windows, columns, task.max_seq_length)
