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
from bert_tf.data import splits
from bert_tf.data.example import Example
from bert_tf.data.readers import remembering
from bert_tf.inference.devices import connect
from bert_tf.inference.loading import build_predictor, check_length
from bert_tf.inference.options import DeviceOptions
from bert_tf.inference.predictor import ModelPredictor, Predictor
from bert_tf.model.folder import Source, open_source
from bert_tf.serving import saved_model, tf_serving, versions
from bert_tf.serving.exported import open_export
from bert_tf.serving.options import ExportOptions
from bert_tf.serving.verify import verify
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.encoding import encode_labelled
from bert_tf.tasks.task import Reader
from bert_tf.workflows.classifier_task import check_pairs, trained_task
from bert_tf.workflows.jobs import ExportJob

_BATCH_SIZE, _TIMED_REQUESTS = 32, 30


def run(job: ExportJob) -> str:
    """Returns the new version's folder."""
    export_dir = str(job.export.export_dir)
    wanted = versions.ONNX_MODEL if job.format.is_onnx else versions.SAVED_MODEL
    versions.check_folder(export_dir, wanted)
    devices = connect(DeviceOptions())
    source = open_source(job.model.as_initial())
    columns = source.notes.get("run", {}).get("columns")
    dev: list[Example] = []
    if job.files.dev_file or job.files.data_dir:
        dev = remembering(lambda t: splits.read_split("dev", job.files, t), job.table, columns)
    predictor = build_predictor(source, _task(source, job, dev), devices)

    notes: dict[str, Any] = {"task": predictor.task.describe(), "run": {"columns": columns}}
    notes |= {"do_lower_case": predictor.tokenizer.do_lower_case, "quantize": job.format.quantize}
    path = os.path.join(export_dir, str(max(versions.numbers_in(export_dir), default=0) + 1))
    with storage.draft_of(path) as draft:
        versions.write_notes(draft, notes | {"model_name": job.export.model_name})
        if job.format.is_onnx:
            from bert_tf.serving import onnx_model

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


def run_and_explain(job: ExportJob) -> None:
    """Also writes TF Serving's configs, and prints how to use the export."""
    path, export_dir = run(job), str(job.export.export_dir)
    if not job.format.is_onnx:
        takes_pairs = versions.read_notes(path)["task"].get("takes_pairs")
        lines = tf_serving.write_configs(export_dir, job.export.model_name, bool(takes_pairs))
        print(f"To serve it, and to ask it:\n{lines}")


def after_training(model_dir: str, options: ExportOptions, **flags: Any) -> None:
    """`--export_dir` on a training command. The model is read back in float32, for one device."""
    flags.pop("init_checkpoint", None)
    run_and_explain(ExportJob.of({"model_dir": model_dir, **vars(options), **flags}))


def _task(source: Source, job: ExportJob, dev: Sequence[Example]) -> Reader:
    if job.format.embedding_only:
        length = job.task.max_seq_length or min(512, source.config.max_position_embeddings)
        check_length(length, source)
        return Embedding(length)
    task = trained_task(source, job.task, job.files.task_name, job.format.takes_pairs)
    if task.takes_pairs is None:
        task = dataclasses.replace(task, takes_pairs=bool(dev) and dev[0].pair is not None)
        if not dev:
            logging.warning("Exporting for single texts. For pairs, add --takes_pairs.")
    if dev:
        check_pairs(task, dev[0].file, dev[0].pair is not None)
        encode_labelled(task, source.require_tokenizer(), dev, "dev")  # Checks the labels.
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
