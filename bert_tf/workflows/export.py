"""`export`: a run folder to the next version of an export folder."""

import dataclasses
import os
import statistics
import time
from collections.abc import Sequence
from typing import Any

import tabulate
from absl import logging

from bert_tf import storage
from bert_tf.data import questions, splits, tagged
from bert_tf.data.example import Example
from bert_tf.data.readers import remembering
from bert_tf.errors import UserError
from bert_tf.inference.devices import connect
from bert_tf.inference.loading import build_predictor
from bert_tf.inference.options import DeviceOptions
from bert_tf.inference.predictor import ModelPredictor, Predictor
from bert_tf.model.folder import Source, open_source
from bert_tf.model.options import ModelOptions
from bert_tf.serving import folders, saved_model, tf_serving, versions
from bert_tf.serving.exported import open_export
from bert_tf.serving.options import ExportOptions
from bert_tf.serving.verify import verify
from bert_tf.tasks.answering import Answering
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.encoding import encode_labelled
from bert_tf.tasks.stored import rebuild
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import Reader, describe
from bert_tf.workflows import stored_head, task_choice
from bert_tf.workflows.jobs import ExportJob

_BATCH_SIZE, _TIMED_REQUESTS = 32, 30


def run(job: ExportJob, task: Reader | None = None) -> str:
    """Returns the new version's folder. Without `task`, it is the model's own."""
    export_dir = str(job.export.export_dir)
    wanted = versions.ONNX_MODEL if job.format.is_onnx else versions.SAVED_MODEL
    versions.check_folder(export_dir, wanted)
    if job.format.is_onnx:
        from bert_tf.serving import onnx_model  # A missing extra is refused before any work.
    devices = connect(DeviceOptions())
    source = open_source(job.model.as_initial())
    columns = source.notes.get("run", {}).get("columns")
    dev: Sequence[Example] = ()
    if job.files.dev_file or job.files.data_dir:
        dev = _dev(job, stored_head.task_name(source), columns)
    predictor = build_predictor(source, task or _task(source, job, dev), devices)

    notes: dict[str, Any] = {"task": describe(predictor.task), "run": {"columns": columns}}
    notes |= {"do_lower_case": predictor.tokenizer.do_lower_case, "quantize": job.format.quantize}
    path = os.path.join(export_dir, str(max(versions.numbers_in(export_dir), default=0) + 1))
    with storage.draft_of(path) as draft:
        versions.write_notes(draft, notes | {"model_name": job.export.model_name})
        if job.format.is_onnx:
            onnx_model.write(predictor, draft)
        else:
            saved_model.write(predictor, draft, job.export.model_name)
        verify(open_export(draft), predictor)
        if job.format.quantize:
            onnx_model.quantize(draft)
    logging.info("Exported %s, after checking it against the predictor.", path)
    if dev:
        print(_comparison(predictor, path, dev))
    return path


def run_and_explain(job: ExportJob, task: Reader | None = None) -> None:
    """Also writes TF Serving's configs, and prints how to use the export."""
    export_dir = str(job.export.export_dir)
    if writer := folders.WRITERS.get(job.format.format or ""):
        connect(DeviceOptions())
        folders.write(writer, open_source(job.model.as_initial()), export_dir)
        return
    path = run(job, task)
    if not job.format.is_onnx:
        takes_pairs = rebuild(versions.read_notes(path)["task"]).takes_pairs
        lines = tf_serving.write_configs(export_dir, job.export.model_name, bool(takes_pairs))
        print(f"To serve it, and to ask it:\n{lines}")


def after_training(model: ModelOptions, options: ExportOptions, task: Reader) -> None:
    """`--export_dir` on a training command. The model is read back in float32, for one device."""
    flags = {**vars(model), **vars(options)}
    run_and_explain(ExportJob.of({"model_dir": flags.pop("init_checkpoint"), **flags}), task)


def _dev(
    job: ExportJob, task_name: str | None, columns: dict[str, Any] | None
) -> Sequence[Example]:
    if task_name == Tagging.name:
        return tagged.read(splits.require_split("dev", job.files), job.table, True, job.task.labels)
    if task_name == Answering.name:
        return questions.read(splits.require_split("dev", job.files), job.table.encoding)
    return remembering(lambda table: splits.read_split("dev", job.files, table), job.table, columns)


def _task(source: Source, job: ExportJob, dev: Sequence[Example]) -> Reader:
    if job.format.embedding_only:
        return task_choice.embedding(source, job.task.max_seq_length, job.task.pooling)
    task: Any = task_choice.trained(source, job.task, job.files.task_name, job.format.takes_pairs)
    if task.takes_pairs is None:
        task = dataclasses.replace(task, takes_pairs=bool(dev) and dev[0].pair is not None)
        if not dev:
            logging.warning("Exporting for single texts. For pairs, add --takes_pairs.")
    if dev:
        if isinstance(task, Embedding):
            raise UserError("Embeddings have no score to compare. Drop --dev_file and --data_dir.")
        task_choice.check_pairs(task, dev[0].file, dev[0].pair is not None)
        encode_labelled(task, source.require_tokenizer(), dev)  # Checks the labels.
    return task


def _comparison(predictor: ModelPredictor, path: str, dev: Sequence[Example]) -> str:
    weights = predictor.model.named_weights().values()
    before = _measure("run folder", predictor, sum(w.numpy().nbytes for w in weights), dev)
    after = _measure("export", open_export(path), storage.size(path), dev)
    return tabulate.tabulate([before, after], "keys", floatfmt=".4g")


def _measure(name: str, model: Predictor, size: int, dev: Sequence[Example]) -> dict[str, Any]:
    def timed(examples: Sequence[Example]) -> tuple[float, Any]:
        start = time.perf_counter()
        answers = model.answer(examples, _BATCH_SIZE)
        return time.perf_counter() - start, answers

    timed(dev[:_BATCH_SIZE])  # The first call traces, and allocates.
    latency = statistics.median(timed([example])[0] for example in dev[:_TIMED_REQUESTS])
    seconds, answers = timed(dev)
    speed = {"ms for one text": 1000 * latency, "texts a second": len(dev) / seconds}
    return {"": name, "MB": size / 1e6, **speed, **model.task.score(dev, answers)}  # type: ignore[attr-defined]
