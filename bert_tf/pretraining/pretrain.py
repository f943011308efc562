"""Trains and evaluates on pre-training records."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.batching.batch_types import Batch
from bert_tf.batching.bookmarks import Bookmarks
from bert_tf.checkpoints.fingerprints import digest
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.heads import TaskModel
from bert_tf.outputs import Inputs
from bert_tf.pretraining import masking
from bert_tf.pretraining.options import PretrainingOptions, PretrainOptions, RecordOptions
from bert_tf.pretraining.stream_position import StreamPosition, digest_of_sizes
from bert_tf.pretraining.streams import Stream
from bert_tf.pretraining.survey import Survey, survey
from bert_tf.reports import page
from bert_tf.reports.facts import Facts, Scored, is_of_training, name_of
from bert_tf.runtime.devices import Devices, connect
from bert_tf.runtime.runner import Runner
from bert_tf.tasks import results
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.tasks.reading import check_length
from bert_tf.tasks.table import reading_of
from bert_tf.training.history import History
from bert_tf.training.options import RunOptions, Schedule
from bert_tf.training.recipes.stopping import Stopping
from bert_tf.training.run import Run
from bert_tf.training.run_folder import RunFolder
from bert_tf.training.trainer import Trainer, batch_layout

_RECHECKED_FILES = 16
_BOOKMARKS = "bookmarks"


def pretrain(options: PretrainOptions, inputs: Inputs) -> None:
    files = {"input_file": options.records.input_file, "eval_file": options.records.eval_file}
    devices = connect(options.devices, output_dir=options.run.output_dir, **files)
    with RunFolder.open(
        options.run.output_dir, inputs, options.run.do_train, devices.writes
    ) as folder:
        _pretrain(options, folder, devices)


def _pretrain(options: PretrainOptions, folder: RunFolder, devices: Devices) -> None:
    records = options.records
    objective = options.objective
    trains = options.run.do_train
    train = options.train
    run, task = _open(folder, options.run, options.model, objective)
    weights = run.weights
    _check_before_training(options, run, folder)

    paths = storage.matching(records.input_file or "")
    held_out = storage.matching(records.eval_file or "")
    is_trained_on = _is_trained_on(held_out, paths)
    sizes = digest_of_sizes(paths)
    position = StreamPosition.of(
        run, sizes, train.train_batch_size, train.seed, objective.pack_records
    )
    # A run that goes on with its own files has checked them. In a bucket that takes long.
    unchecked = paths[:_RECHECKED_FILES] if position.since < run.step else paths
    surveyed = _survey(unchecked or held_out, records, weights, every_record=not paths)
    surveyed = surveyed._replace(paths=paths or held_out)
    to_evaluate = _survey(held_out, records, weights, True) if paths and held_out else surveyed
    schedule = Schedule(options.steps.num_train_steps, options.steps.num_warmup_steps)
    resume_keys = train.resume_keys() | options.steps.resume_keys() | objective.resume_keys()
    resume_keys |= {"steps": schedule.steps, "precision": devices.precision}
    record = RunRecord(
        options=resume_keys | {"records": sizes}, stream=dataclasses.asdict(position)
    )
    if trains:
        run.check_resumable(Metadata(task.record(), record))
    fresh = _missing_heads(weights, task, trains)
    model = build_model(
        weights, task, devices, fresh, train.seed, train.recompute_activations, trains=True
    )
    size = options.run.eval_batch_size
    evaluate = _evaluation(task, model, weights, devices, to_evaluate, records, size)

    scores = None
    step = weights.step
    with _naming_bad_files([*paths, *held_out], weights):
        if trains and run.has_steps_left(schedule, "num_train_steps"):
            _check_labels(surveyed, task)
            run.scratch = [_BOOKMARKS]
            prepare = functools.partial(_prepare, task, weights, objective)
            layout = batch_layout(train, devices)
            stream = Stream(
                paths,
                surveyed.lengths,
                layout,
                prepare,
                train.seed,
                needs_words=objective.dynamic_masking and objective.do_whole_word_mask,
                bookmarks=_bookmarks(run, position, task, options) if devices.keeps_place else None,
                shuffles_singly=position.shuffles_singly,
            )
            done = run.step - position.since if devices.keeps_place else 0
            feed = functools.partial(stream.for_training, done, objective.pack_records)
            trainer = Trainer(model, task, feed, schedule, train, devices)
            run.train(trainer, record, evaluate if held_out else None, Stopping())
            scores = run.history.scores.get(schedule.steps)
            step = schedule.steps
        if options.run.do_eval:
            scores = scores or evaluate()
    if not devices.writes:
        return

    if scores:
        results.write_scores(folder, scores, step)
    page.write(folder, _facts(options, run.history, step, scores, to_evaluate.paths, is_trained_on))
    if options.export.export_dir:
        from bert_tf.export import exporting

        vectors = reading_of(Embedding).resolve(weights, {})
        exporting.after_training(run.trained_model(options.model), vectors, options.export)


def _check_before_training(options: PretrainOptions, run: Run, folder: RunFolder) -> None:
    """Refuses now what would otherwise fail after the slow work."""
    if options.run.do_train:
        run.require_room()
        folder.require_free(page.REPORT, _BOOKMARKS)
    if options.run.do_eval or options.records.eval_file:
        folder.require_free(results.SCORES)
    if options.export.export_dir:
        versions.check_folder(options.export.export_dir)
    if options.export.export_dir or options.objective.dynamic_masking:
        run.weights.require_tokenizer()


def _is_trained_on(held_out: Sequence[str], paths: Sequence[str]) -> bool:
    """Whether all the scored records are training records. A glob easily takes in a few of them."""
    training = set(map(storage.real_path, paths))
    shared = [path for path in held_out if storage.real_path(path) in training]
    if shared and set(map(storage.real_path, held_out)) != training:
        raise UserError(
            f"{shared[0]} is in both --input_file and --eval_file, so it would not be held out. "
            "Take it out of one of them."
        )
    return bool(shared) or not held_out


def _facts(
    options: PretrainOptions,
    history: History,
    step: int,
    scores: dict[str, float] | None,
    paths: Sequence[str],
    is_trained_on: bool,
) -> Facts:
    if not scores:
        return Facts(options.command, history, step)
    records = options.records
    trains = options.run.do_train
    source = str(records.eval_file or records.input_file)
    count = "All the records"
    model = "generator" if "discriminator_loss" in scores else "model"
    summary = f"The {model} restores {scores['masked_lm_accuracy']:.1%} of the masked tokens."
    if not records.eval_file:
        count = f"{records.max_eval_steps * options.run.eval_batch_size:,} draws from the records"
    if trains and is_trained_on:
        summary += " It was trained on these records. For a fair score, give others in --eval_file."
    facts = Facts(
        options.command, history, step, Scored("Records", source, scores, count), summary=summary
    )
    if trains and is_of_training(history, step, scores):
        return facts
    name = name_of(paths[0], digest([repr(paths).encode()]))
    return dataclasses.replace(facts, history=History(), evaluated=name)


def _open(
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


def _bookmarks(
    run: Run, position: StreamPosition, task: Pretraining, options: PretrainOptions
) -> Bookmarks:
    masks = options.objective
    about = position, task, masks.dynamic_masking, masks.masked_lm_prob, masks.do_whole_word_mask
    vocabulary = run.weights.tokenizer.vocabulary.pieces if run.weights.tokenizer else ()
    folder = run.files.path_of(_BOOKMARKS)
    steps = options.train.save_checkpoints_steps
    return Bookmarks(folder, repr((about, vocabulary)), steps, position.since)


def _survey(
    paths: Sequence[str], records: RecordOptions, weights: SavedWeights, every_record: bool
) -> Survey:
    surveyed = survey(paths, weights.config.vocab_size, every_record)
    for name, value in surveyed.lengths._asdict().items():
        if getattr(records, name) not in (None, value):
            raise UserError(
                f"{paths[0]} has {surveyed.lengths}. Drop --{name}: the records give it."
            )
    check_length(surveyed.lengths.max_seq_length, weights)
    return surveyed


def _check_labels(surveyed: Survey, task: Pretraining) -> None:
    needed = {"next_sentence": {0, 1}, "sentence_order": {0}}.get(task.sentence_objective)
    if needed and surveyed.records > 50 and not (surveyed.has_pairs and needed <= surveyed.labels):
        logging.warning(
            f"These records cannot teach {task.sentence_objective}. Give the --sentence_objective "
            "that they were made with; none drops the objective."
        )


def _missing_heads(weights: SavedWeights, task: Pretraining, trains: bool) -> list[str]:
    missing = [s for s in task.heads if not any(name.startswith(s) for name in weights.tensors)]
    if not weights.tensors:  # A new model has none yet.
        return missing
    for head in filter(None, map(task.heads.get, missing)):
        if not trains:
            raise UserError(f"{weights.origin} has no {head} head to evaluate. Train it first.")
        logging.warning("%s has no %s head: training a new one.", weights.origin, head)
    return missing


def _prepare(
    task: Pretraining,
    weights: SavedWeights,
    options: PretrainingOptions,
    batch: Batch,
    seed: tf.Tensor,
) -> Batch:
    mask_seed, order_seed = tf.unstack(tf.random.split(seed, 2))
    if options.dynamic_masking:
        vocabulary = weights.require_tokenizer().vocabulary
        batch = masking.mask_afresh(
            batch, mask_seed, vocabulary, options.masked_lm_prob, options.do_whole_word_mask
        )
    if task.sentence_objective == "sentence_order":
        batch = masking.swap_sentences(batch, order_seed)
    return batch


def _evaluation(
    task: Pretraining,
    model: TaskModel,
    weights: SavedWeights,
    devices: Devices,
    surveyed: Survey,
    records: RecordOptions,
    size: int,
) -> Callable[[], dict[str, float]]:
    """Held-out records once each, or else some training batches, as in Google's BERT code."""
    count = records.max_eval_steps * size
    mask_id = None
    if records.eval_file:
        count = surveyed.records
        mask_id = weights.tokenizer.vocabulary.mask_id if weights.tokenizer else None
    prepare = functools.partial(_prepare, task, weights, PretrainingOptions())
    layout = devices.layout(size)
    stream = Stream(surveyed.paths, surveyed.lengths, layout, prepare, seed=0)
    runner = Runner(model, devices, functools.partial(task.measure, mask_id=mask_id))
    feed = functools.partial(stream.for_evaluation, count)
    return lambda: task.score(runner.run(feed, count, layout, "Evaluating"), size)


@contextlib.contextmanager
def _naming_bad_files(paths: Sequence[str], weights: SavedWeights) -> Iterator[None]:
    """tf.data does not say which file a bad record is in, so after a failure all are read."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError):
        logging.info("A step failed. Looking for a bad record.")
        for path in filter(storage.size, paths):
            survey([path], weights.config.vocab_size, every_record=True)
        raise
