"""`run_pretraining`: train and evaluate on records."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import tensorflow as tf
from absl import logging

from bert_tf import storage
from bert_tf.data import masking
from bert_tf.data.packing import Batch
from bert_tf.data.pretraining import Survey, survey
from bert_tf.data.streams import Stream
from bert_tf.errors import UserError
from bert_tf.inference.devices import Devices, connect
from bert_tf.inference.loading import build_model, check_length
from bert_tf.inference.runner import Feed, Runner
from bert_tf.model.folder import Source
from bert_tf.model.heads import TaskModel
from bert_tf.serving import versions
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.text.vocabulary import MASK
from bert_tf.training import run_folder
from bert_tf.training.history import History
from bert_tf.training.options import Schedule
from bert_tf.training.report import page
from bert_tf.training.report.facts import Facts
from bert_tf.training.run_folder import Start
from bert_tf.training.trainer import Trainer
from bert_tf.workflows import dry_run, results, task_choice, training
from bert_tf.workflows.jobs import PretrainingJob

_HEADS = {"cls/predictions/": "masked-word", "cls/seq_relationship/": "next-sentence"}
_Evaluate = Callable[[], dict[str, float]]


def run(job: PretrainingJob) -> None:
    devices, folder = connect(job.devices), str(job.run.output_dir)
    start = _open_start(job)
    source, task = start.source, _task(job, start)
    if job.export.export_dir:
        versions.check_folder(job.export.export_dir)
    if job.export.export_dir or job.objective.dynamic_masking:
        source.require_tokenizer()

    paths = storage.matching(job.records.input_file or "")
    held_out = storage.matching(job.records.eval_file or "")
    found = _survey(job, paths or held_out, source, every_record=not paths)
    to_evaluate = _survey(job, held_out, source, every_record=True) if paths and held_out else found
    model = build_model(
        source,
        task,
        devices,
        fresh=_missing_heads(source, task, job.run.do_train),
        seed=job.train.seed,
        recompute=job.train.recompute_activations,
    )
    evaluate = _evaluation(job, task, model, source, devices, to_evaluate)

    scores, step = None, source.step
    schedule = Schedule(job.steps.num_train_steps, job.steps.num_warmup_steps)
    with _naming_bad_files([*paths, *held_out], source):
        if job.run.do_train and training.has_steps_left(start, schedule, folder, "num_train_steps"):
            _check_labels(found, task)
            feed = _training_feed(job, task, start, devices, found)
            trainer = Trainer(model, task, feed, schedule, job.train, devices)
            each_checkpoint = evaluate if held_out else None
            history = training.train_in_folder(folder, start, trainer, {}, each_checkpoint)
            scores, step = history.scores.get(schedule.steps), schedule.steps
        if job.run.do_eval:
            scores = scores or evaluate()

    if not devices.is_chief or devices.rehearsed_cores:
        return
    if scores:
        results.write_scores(folder, scores, step)
    page.write(folder, Facts(job.command_line(), History.read(folder), step, scores or {}))
    if job.export.export_dir:
        from bert_tf.workflows import export

        trained = folder if job.run.do_train or start.resumes else str(job.model.init_checkpoint)
        model_options = dataclasses.replace(job.model, init_checkpoint=trained)
        export.after_training(model_options, job.export, task_choice.embedding(source))


def _task(job: PretrainingJob, start: Start) -> Pretraining:
    """A run goes on, and is evaluated, with the objective that it had."""
    objective = job.objective.sentence_objective
    if objective is None and (start.resumes or not job.run.do_train):
        objective = (start.source.notes.get("task") or {}).get("sentence_objective")
    return Pretraining(objective or "next_sentence")


def _training_feed(
    job: PretrainingJob, task: Pretraining, start: Start, devices: Devices, found: Survey
) -> Feed:
    split = training.split_batch(job.train, devices.replicas)
    prepare = functools.partial(_prepare, job, task, start.source, job.objective.dynamic_masking)
    stream = Stream(found.paths, found.lengths, split, prepare, job.train.seed)
    return functools.partial(stream.for_training, start.step, job.objective.pack_records)


def _open_start(job: PretrainingJob) -> Start:
    start = run_folder.open_start(job.run.output_dir, job.model, job.run.do_train)
    source = start.source
    if start.resumes and job.run.do_train:
        wanted = {"name": Pretraining.name, "sentence_objective": job.objective.sentence_objective}
        wanted = {key: value for key, value in wanted.items() if value}
        run_folder.check_same(str(job.run.output_dir), source.notes.get("task") or {}, wanted)
    if not source.tensors and not job.run.do_train:
        raise UserError(
            "There is no trained model to evaluate. Give --init_checkpoint or --do_train."
        )
    if not job.objective.pre_layer_norm or source.config.pre_layer_norm:
        return start
    if source.tensors:
        raise UserError(
            f"{source.origin} normalises after each block. --pre_layer_norm is for a new model: "
            "give --bert_config_file alone, and a new --output_dir."
        )
    config = dataclasses.replace(source.config, pre_layer_norm=True)
    return dataclasses.replace(start, source=dataclasses.replace(source, config=config))


def _survey(
    job: PretrainingJob, paths: Sequence[str], source: Source, every_record: bool
) -> Survey:
    found = survey(paths, source.config.vocab_size, every_record)
    for name, value in found.lengths._asdict().items():
        if getattr(job.records, name) not in (None, value):
            raise UserError(f"{paths[0]} has {found.lengths}. Drop --{name}: the records give it.")
    check_length(found.lengths.max_seq_length, source)
    return found


def _check_labels(found: Survey, task: Pretraining) -> None:
    needed = {"next_sentence": {0, 1}, "sentence_order": {0}, "none": set()}[
        task.sentence_objective
    ]
    if needed and found.records > 50 and not (found.has_pairs and needed <= found.labels):
        logging.warning(
            f"These records cannot teach {task.sentence_objective}. Give the --sentence_objective "
            "that they were made with; none drops the objective."
        )


def _missing_heads(source: Source, task: Pretraining, trains: bool) -> list[str]:
    missing = [scope for scope in _HEADS if f"{scope}output_bias" not in source.tensors]
    for scope in missing if source.tensors else ():
        if scope == "cls/seq_relationship/" and task.sentence_objective == "none":
            continue
        if not trains:
            raise UserError(
                f"{source.origin} has no {_HEADS[scope]} head to evaluate. Train it first."
            )
        logging.warning("%s has no %s head: training a new one.", source.origin, _HEADS[scope])
    return missing


def _prepare(
    job: PretrainingJob,
    task: Pretraining,
    source: Source,
    remask: bool,
    batch: Batch,
    seed: tf.Tensor,
) -> Batch:
    mask_seed, order_seed = tf.unstack(tf.random.split(seed, 2))
    if remask:
        vocabulary, options = source.require_tokenizer().vocabulary, job.objective
        batch = masking.mask_afresh(
            batch, mask_seed, vocabulary, options.masked_lm_prob, options.do_whole_word_mask
        )
    if task.sentence_objective == "sentence_order":
        batch = masking.swap_sentences(batch, order_seed)
    return batch


def _evaluation(
    job: PretrainingJob,
    task: Pretraining,
    model: TaskModel,
    source: Source,
    devices: Devices,
    found: Survey,
) -> _Evaluate:
    """Held-out records once each, or else the original's fixed number of training batches."""
    size, is_held_out = job.run.eval_batch_size, bool(job.records.eval_file)
    records = found.records if is_held_out else job.records.max_eval_steps * size
    mask_id = (
        source.tokenizer.vocabulary.ids.get(MASK) if source.tokenizer and is_held_out else None
    )
    prepare = functools.partial(_prepare, job, task, source, False)
    stream = Stream(found.paths, found.lengths, devices.split(size), prepare, seed=0)
    runner = Runner(lambda batch: task.measure(model(batch), batch, mask_id), devices)

    def evaluate() -> dict[str, float]:
        feed = functools.partial(stream.for_evaluation, records)
        if devices.rehearsed_cores:
            dry_run.rehearse("Evaluation", runner.step, feed, model, devices)
            return {}
        return task.score(runner.run(feed, records, stream.split, "Evaluating"), size)

    return evaluate


@contextlib.contextmanager
def _naming_bad_files(paths: Sequence[str], source: Source) -> Iterator[None]:
    """tf.data does not say which file a bad record is in, so after a failure all are read."""
    try:
        yield
    except (tf.errors.DataLossError, tf.errors.InvalidArgumentError):
        logging.info("A step failed. Looking for a bad record.")
        for path in filter(storage.size, paths):
            survey([path], source.config.vocab_size, every_record=True)
        raise
