"""A trained model to the next version of an export folder."""

import dataclasses
import functools
import itertools
import os
from typing import Any

from absl import logging

from bert_tf import storage
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.metadata import Metadata, RunRecord
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.checkpoints.tokenizers import stored_tokenizers
from bert_tf.errors import UserError
from bert_tf.export import (
    old_clients,
    old_signatures,
    plain_export,
    saved_model,
    tf1_signatures,
    tf_serving,
)
from bert_tf.export.options import ExportOptions, FormatOptions
from bert_tf.export.scoring import check_score
from bert_tf.export.verify import Exam
from bert_tf.inference import versions
from bert_tf.inference.engines import network, runtimes
from bert_tf.inference.engines.predictor import OnnxPredictor
from bert_tf.inference.engines.saved_model import SavedModelPredictor
from bert_tf.inference.loading import build_predictor
from bert_tf.inference.opening import open_export
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.inference.run_folders import resolve_served, served_as
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.texts import read_to_predict, with_stored_columns
from bert_tf.runtime.devices import connect, on_the_cpu
from bert_tf.runtime.tensorflow.process import on_tensorflow
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.settings import Given
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import has_scores, reading_of, trained_for
from bert_tf.tasks.task import Examples, Task
from bert_tf.text.vocabulary import TOKEN_INPUTS

_CALIBRATION_ROWS, _FEW_ROWS = 256, 20


@on_the_cpu()  # An accelerator rounds too much for the check, and a pod's files are elsewhere.
def export(
    model: ModelOptions,
    given: Given,
    options: ExportOptions,
    form: FormatOptions = FormatOptions(),  # noqa: B008  It cannot change.
    files: FileOptions = FileOptions(),  # noqa: B008
    table: TableOptions = TableOptions(),  # noqa: B008
) -> tuple[str, Task]:
    """Returns the new version's folder, and its task. It is scored on the dev rows of `files`."""
    wanted = versions.ONNX_MODEL if form.is_onnx else versions.SAVED_MODEL
    versions.check_folder(str(options.export_dir), wanted)
    if form.is_onnx:
        runtimes.require(runtimes.ONNXRUNTIME, "onnx", "tf2onnx")
    devices, weights = connect(), open_weights(model)
    old = old_signatures.read(form.like, form.meanings) if form.like else None
    task_type = Embedding if form.embedding_only else served_as(weights, given)
    dev = _dev_rows(task_type, weights, given, files, table)
    task = resolve_served(task_type, weights, given, dev)
    if old:
        task = tf1_signatures.fitted(task, weights, old)
    if task.takes_pairs is None:
        if form.takes_text:
            logging.warning("Exporting for single texts. For pairs, add --takes_pairs.")
        task = task.of({**task.record().settings, "takes_pairs": False})
    if dev and has_scores(task):
        encode_split(task, weights.require_tokenizer(), dev, "dev")  # Checks the rows.

    rows = _calibration_rows(task, form, table, weights.metadata.columns)
    predictor = build_predictor(weights, task, devices)
    return _write_version(predictor, options, form, old, dev, rows), task


@on_the_cpu()
def export_plain(
    model: ModelOptions,
    given: Given,
    path: str,
    form: FormatOptions,
    files: FileOptions,
    table: TableOptions,
) -> None:
    """As a folder for another tool. The task's flags become settings of that folder."""
    weights = open_weights(model)
    task_type = Embedding if form.embedding_only else trained_for(weights, given)
    has_head = form.embedding_only or reading_of(task_type).has_head_in(weights, given)
    if given and not has_head:
        raise UserError(
            f"--{min(given)} is a setting of a trained head, and {weights.origin} has none. Drop "
            "it; or for sentence vectors, add --embedding_only."
        )
    dev = _dev_rows(task_type if has_head else Embedding, weights, given, files, table)
    task = None
    if given or dev or form.embedding_only:
        task = resolve_served(task_type, weights, given, dev)
    if dev and task and has_scores(task):
        encode_split(task, weights.require_tokenizer(), dev, "dev")  # Checks the rows.
    plain_export.write(weights, task, path, form, dev)


def after_training(model: ModelOptions, task: Task, options: ExportOptions) -> None:
    """`--export_dir` on a training command. The model is read back in float32, for one device."""
    on_tensorflow(_after_training, model, task, options)


@on_the_cpu()
def _after_training(model: ModelOptions, task: Task, options: ExportOptions) -> None:
    predictor = build_predictor(open_weights(model), task, connect())
    _write_version(predictor, options, FormatOptions())
    explain(task, options)


def write_version(predictor: ModelPredictor, export_dir: str) -> str:
    """The usual SavedModel. Returns its folder."""
    return _write_version(predictor, ExportOptions(export_dir), FormatOptions())


def explain(task: Task, options: ExportOptions, text_ops: bool = True) -> None:
    """Writes TF Serving's configs, and prints how to use them."""
    folder, name = str(options.export_dir), options.model_name
    instance: dict[str, Any] = {name: [0, 0] for name in TOKEN_INPUTS} | {"input_mask": [1, 1]}
    if text_ops:
        instance = saved_model.sample_row(task, "Your text.")
        print(
            "In Python, import tensorflow_text before tf.saved_model.load. For plain TensorFlow, "
            "as from Java, Go or C++, export with --text_ops=false."
        )
    print(f"To serve it, and to ask it:\n{tf_serving.write_configs(folder, name, instance)}")


def _dev_rows(
    task_type: type[Task],
    weights: SavedWeights,
    given: Given,
    files: FileOptions,
    table: TableOptions,
) -> Examples:
    if not (files.dev_file or files.data_dir):
        return ()
    if not has_scores(task_type):
        raise UserError("Embeddings have no score to compare. Drop --dev_file and --data_dir.")
    if unread := table.non_default().keys() & reading_of(task_type).unread_options:
        raise UserError(
            f"--{min(unread)} is not for the rows of a {task_type.head_name} head. Drop it."
        )
    label_type = weights.metadata.settings_of(task_type.name).get("label_type")
    layout = {"label_type": label_type, **given}  # It says which columns are labels.
    read = functools.partial(reading_of(task_type).read, "dev", files, given=layout)
    return with_stored_columns(read, table, weights.metadata.columns)["dev"]


def _calibration_rows(
    task: Task, form: FormatOptions, table: TableOptions, columns: dict[str, Any] | None
) -> Examples:
    """From all over the file, which may be sorted. Their labels are not needed."""
    if not form.calibration_file:
        return ()
    if has_scores(task):
        files, settings = FileOptions(test_file=form.calibration_file), task.record().settings
        read = functools.partial(reading_of(task).read, "test", files, given=settings)
        (rows,) = with_stored_columns(read, table, columns).values()
    else:
        rows = list(read_to_predict(form.calibration_file, table, columns))
    task.check_pairs(rows[0].file, rows[0].pair is not None)
    if len(rows) < _FEW_ROWS:
        logging.warning(
            "%s has only %d rows. Other texts may overflow their scales.", rows[0].file, len(rows)
        )
    return list(itertools.islice(rows, 0, None, -(-len(rows) // _CALIBRATION_ROWS)))


def _write_version(
    predictor: ModelPredictor,
    options: ExportOptions,
    form: FormatOptions,
    old: old_signatures.OldModel | None = None,
    dev: Examples = (),
    calibration: Examples = (),
) -> str:
    record, takes_ids = predictor.task.record(), not (form.takes_text or form.is_onnx)
    if predictor.task.number_columns and (takes_ids or form.is_onnx):
        raise UserError("A model with --number_columns exports only as the usual SavedModel.")
    if form.precision not in (None, "int8") and not network.can_write(predictor.model):
        raise UserError(
            "bfloat16 and calibrated int8 need BERT's own attention, and no --prompt or --head. "
            "Use --quantize=int8 without --calibration_file."
        )
    if takes_ids:  # The first release would send it text.
        record = dataclasses.replace(record, format_version=max(2, record.format_version))
    run = RunRecord(columns=predictor.columns)
    metadata = Metadata(record, run, model_name=options.model_name, quantize=form.precision)
    metadata = stored_tokenizers.with_settings(metadata, predictor.tokenizer)
    folder = str(options.export_dir)
    path = os.path.join(folder, str(max(versions.numbers_in(folder), default=0) + 1))
    with storage.draft_folder(path) as draft:
        if form.is_onnx:
            _write_onnx(predictor, draft, form, calibration)
        metadata.write(assets := os.path.join(draft, versions.EXTRA_ASSETS))
        if not form.is_onnx:
            if takes_ids:
                stored_tokenizers.write(assets, predictor.tokenizer, metadata)
            if old:
                tf1_signatures.write(predictor, draft, old)
            else:
                write = saved_model.write_for_ids if takes_ids else saved_model.write
                write(predictor, draft, options.model_name)
            _check_saved_model(Exam(predictor), draft, old)
        elif form.quantize:
            rounded = OnnxPredictor(draft, runtimes.ONNXRUNTIME)
            Exam(predictor).check_rounded(rounded, is_scored=bool(dev))
        if dev:
            check_score(predictor, open_export(draft), draft, dev, form)
    logging.info("Exported %s, after checking it against the model.", path)
    return path


def _check_saved_model(exam: Exam, path: str, old: old_signatures.OldModel | None) -> None:
    export = SavedModelPredictor(path)
    exam.check(export)
    if old:
        old_clients.check(exam, path, old)
    else:
        exam.check_signatures(export)


def _write_onnx(
    predictor: ModelPredictor, path: str, form: FormatOptions, calibration: Examples
) -> None:
    """The float32 model is checked first, whatever takes its place."""
    from bert_tf.export import onnx_model

    onnx_model.write_checked(predictor, path, runtimes.ONNXRUNTIME)
    if calibration:
        onnx_model.to_static_int8(predictor, path, calibration)
    elif form.quantize == "bfloat16":
        onnx_model.to_bfloat16(predictor, path)
    elif form.quantize:
        onnx_model.quantize(path)
