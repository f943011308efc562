"""A trained model to the next version of an export folder, or to a folder for another tool."""

import dataclasses
import functools
import itertools
import math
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
    docker,
    old_clients,
    old_signatures,
    plain_export,
    saved_model,
    tf1_signatures,
    tf_serving,
    verify,
    warm_up,
)
from bert_tf.export.old_signatures import OldModel
from bert_tf.export.options import ExportOptions, FormatOptions
from bert_tf.export.scoring import check_score
from bert_tf.inference import versions
from bert_tf.inference.engines import runtimes
from bert_tf.inference.engines.keras_model import as_predictor, build_predictor, obstacle_to_onnx
from bert_tf.inference.equivalence import Exam
from bert_tf.inference.loading import for_single_texts, open_export, resolve_served, served_as
from bert_tf.inference.predictor import Predictor
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.texts import read_to_predict, with_stored_columns
from bert_tf.runtime.devices import connect, on_the_cpu
from bert_tf.runtime.tensorflow.process import on_tensorflow
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.settings import Given
from bert_tf.tasks.splits import encode_split
from bert_tf.tasks.table import has_head, has_scores, reading_of, trained_for
from bert_tf.tasks.task import Examples, Task

_MAX_CALIBRATION_ROWS = 256
_FEW_CALIBRATION_ROWS = 20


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
    weights = _up_to(form.pooling_layer, open_weights(model))
    old = old_signatures.read(form.like, form.meanings) if form.like else None
    task_type = Embedding if form.embedding_only else served_as(weights, given)
    dev = _dev_rows(task_type, weights, given, files, table)
    task = resolve_served(task_type, weights, given, dev)
    if old:
        task = tf1_signatures.fitted(task, weights, old)
    if task.takes_pairs is None:
        if form.takes_text:
            logging.warning("Exporting for single texts. For pairs, add --takes_pairs.")
        task = for_single_texts(task)
    if dev:
        encode_split(task, weights.require_tokenizer(), dev, "dev")  # Checks the rows.

    calibration = _calibration_rows(task, form, table, weights.metadata.columns)
    predictor = build_predictor(weights, task, connect())
    return _write_version(predictor, options, form, old, dev, calibration), task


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
    weights = _up_to(form.pooling_layer, open_weights(model))
    task_type = Embedding if form.embedding_only else trained_for(weights, given)
    can_answer = form.embedding_only or has_head(task_type, weights, given)
    if given and not can_answer:
        raise UserError(
            f"--{min(given)} is a setting of a trained head, and {weights.origin} has none. Drop "
            "it; or for sentence vectors, add --embedding_only."
        )
    dev = _dev_rows(task_type if can_answer else Embedding, weights, given, files, table)
    task = None
    if given or dev or form.embedding_only:
        task = resolve_served(task_type, weights, given, dev)
        if dev:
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


def write_version(predictor: Predictor, export_dir: str) -> str:
    """The usual SavedModel of a run folder's predictor, on any engine. Returns its folder."""
    on_keras = as_predictor(predictor.model, predictor.task, predictor.tokenizer, connect())
    on_keras.columns, on_keras.provenance = predictor.columns, predictor.provenance
    return _write_version(on_keras, ExportOptions(export_dir), FormatOptions())


def explain(task: Task, options: ExportOptions, text_ops: bool = True) -> None:
    """Writes TF Serving's configs, and prints how to use them."""
    instance: dict[str, Any] = {"input_ids": [0, 0], "input_mask": [1, 1], "segment_ids": [0, 0]}
    if text_ops:
        instance = saved_model.sample_row(task, "Your text.")
        print(
            "In Python, import tensorflow_text before tf.saved_model.load. For plain TensorFlow, "
            "as from Java, Go or C++, export with --text_ops=false."
        )
    commands = tf_serving.write_configs(str(options.export_dir), options.model_name, instance)
    print(f"To serve it, and to ask it:\n{commands}")


def _up_to(layer: int | None, weights: SavedWeights) -> SavedWeights:
    """The model without the layers after this one, which its vectors do not depend on."""
    config = weights.config
    count = config.num_hidden_layers
    if layer is None or layer in (-1, count - 1):
        return weights
    if not -count <= layer < count:
        raise UserError(
            f"The model has {count} layers. Give --pooling_layer from {-count} to {count - 1}."
        )
    settings = weights.metadata.as_encoder().settings_of(Embedding.name)
    is_projected = settings.keys() & {"dense", "dimensions"}
    if is_projected or config.pre_layer_norm or (config.num_hidden_groups or 1) > 1:
        raise UserError(
            f"{weights.origin} normalises or projects the vectors of its last layer alone, or has "
            "several groups of shared layers. Drop --pooling_layer."
        )
    config = dataclasses.replace(config, num_hidden_layers=layer % count + 1)
    return dataclasses.replace(weights, config=config)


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
    reading = reading_of(task_type)
    unread = table.non_default().keys() & reading.unread_options
    if unread:
        raise UserError(
            f"--{min(unread)} is not for the rows of a {task_type.head_name} head. Drop it."
        )
    label_type = weights.metadata.settings_of(task_type.name).get("label_type")
    layout = {"label_type": label_type, **given}  # It says which columns are labels.
    read = functools.partial(reading.read, "dev", files, given=layout)
    return with_stored_columns(read, table, weights.metadata.columns)["dev"]


def _calibration_rows(
    task: Task, form: FormatOptions, table: TableOptions, columns: dict[str, Any] | None
) -> Examples:
    """From all over the file, which may be sorted. Their labels are not needed."""
    if not form.calibration_file:
        return ()
    if has_scores(task):
        files = FileOptions(test_file=form.calibration_file)
        read = functools.partial(reading_of(task).read, "test", files, given=task.record().settings)
        (rows,) = with_stored_columns(read, table, columns).values()
    else:
        rows = list(read_to_predict(form.calibration_file, table, columns))
    task.check_pairs(rows[0].file, rows[0].pair is not None)
    if len(rows) < _FEW_CALIBRATION_ROWS:
        logging.warning(
            "%s has only %d rows. Other texts may overflow their scales.", rows[0].file, len(rows)
        )
    step = math.ceil(len(rows) / _MAX_CALIBRATION_ROWS)
    return list(itertools.islice(rows, 0, None, step))


def _write_version(
    predictor: Predictor,
    options: ExportOptions,
    form: FormatOptions,
    old: OldModel | None = None,
    dev: Examples = (),
    calibration: Examples = (),
) -> str:
    """The version gets its number only once it has passed its checks."""
    if predictor.task.number_columns and (form.is_onnx or not form.takes_text):
        raise UserError("A model with --number_columns exports only as the usual SavedModel.")
    obstacle = form.is_onnx and obstacle_to_onnx(predictor)
    if obstacle:
        raise UserError(
            f"An ONNX file cannot hold {obstacle}. Export the usual SavedModel, without --format "
            "and --quantize."
        )
    metadata = _metadata_of(predictor, options, form)
    folder = str(options.export_dir)
    path = os.path.join(folder, str(max(versions.numbers_in(folder), default=0) + 1))
    with storage.draft_folder(path) as draft:
        if form.is_onnx:
            _write_onnx(predictor, draft, metadata, calibration, is_scored=bool(dev))
        else:
            _write_saved_model(predictor, draft, metadata, form.takes_text, old)
        if dev:
            check_score(predictor, open_export(draft), draft, dev, form.max_score_drop)
        if form.is_onnx:
            docker.write(draft, os.path.basename(path))
    logging.info("Exported %s, after checking it against the model.", path)
    return path


def _metadata_of(predictor: Predictor, options: ExportOptions, form: FormatOptions) -> Metadata:
    record = predictor.task.record()
    if not (form.takes_text or form.is_onnx):
        # A release that knows only version 1 would send text to this SavedModel, which takes ids.
        record = dataclasses.replace(record, format_version=max(2, record.format_version))
    run = RunRecord(columns=predictor.columns)
    metadata = Metadata(
        record,
        run,
        model_name=options.model_name,
        quantize=form.precision,
        provenance=predictor.provenance,
    )
    return stored_tokenizers.with_settings(metadata, predictor.tokenizer)


def _write_saved_model(
    predictor: Predictor, path: str, metadata: Metadata, takes_text: bool, old: OldModel | None
) -> None:
    assets = os.path.join(path, versions.EXTRA_ASSETS)
    metadata.write(assets)
    if not takes_text:
        stored_tokenizers.write(assets, predictor.tokenizer, metadata)
    if old:
        tf1_signatures.write(predictor, path, old)
        warm_up.write(path, str(metadata.model_name), old_clients.warm_up_requests(predictor, old))
    elif takes_text:
        saved_model.write(predictor, path, str(metadata.model_name))
    else:
        saved_model.write_for_ids(predictor, path, str(metadata.model_name))
    verify.check(Exam(predictor), open_export(path), old)


def _write_onnx(
    predictor: Predictor, path: str, metadata: Metadata, calibration: Examples, is_scored: bool
) -> None:
    """The float32 model is written and checked first, even if a quantized one takes its place."""
    from bert_tf.export import quantizing
    from bert_tf.inference.engines import bert_graph, conversion

    model = predictor.model
    if metadata.quantize in ("bfloat16", "static_int8") and not bert_graph.can_write(model):
        raise UserError(
            "bfloat16 and calibrated int8 need BERT's own attention, and no --prompt or --head. "
            "Use --quantize=int8 without --calibration_file."
        )
    assets = os.path.join(path, versions.EXTRA_ASSETS)
    dataclasses.replace(metadata, quantize=None).write(assets)
    stored_tokenizers.write(path, predictor.tokenizer, Metadata())
    conversion.write(predictor, path)
    exam = Exam(predictor)
    verify.check(exam, open_export(path, runtimes.ONNXRUNTIME))
    if not metadata.quantize:
        return

    if metadata.quantize == "static_int8":
        small = quantizing.to_static_int8(model, quantizing.batches_of(predictor, calibration))
    elif metadata.quantize == "bfloat16":
        small = quantizing.to_bfloat16(model)
    else:
        float32 = storage.read_bytes(os.path.join(path, versions.ONNX_MODEL))
        small = quantizing.to_dynamic_int8(float32)
    conversion.store(small, path)
    metadata.write(assets)
    verify.check_quantized(exam, open_export(path, runtimes.ONNXRUNTIME), is_scored)
