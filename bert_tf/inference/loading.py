"""Opens a trained model in any of its stored forms, as a predictor.

TensorFlow is imported only for what needs it: a run folder, a checkpoint or a SavedModel.
"""

import math
from typing import Any

from absl import logging

from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions, TrainedModelOptions
from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines.onnx_network import OnnxFolder, sample_windows
from bert_tf.inference.options import MODEL_GROUPS, EngineOptions
from bert_tf.inference.predictor import Predictor
from bert_tf.options import Path, as_flags, refuse_unknown
from bert_tf.readers import glue
from bert_tf.readers.options import PublicTaskOptions
from bert_tf.runtime.devices import connect
from bert_tf.runtime.options import InferenceDeviceOptions
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.options import ClassifierOptions
from bert_tf.tasks.settings import Given
from bert_tf.tasks.table import has_head, reading_of, rebuild, resolve_trained, trained_for
from bert_tf.tasks.task import Examples, Task


def load(model: Path, **options: Any) -> Predictor:
    """Opens a trained model: a run folder, a checkpoint, an export, or a Hugging Face model.

    `options` are the flags of `predict`, such as `engine="openvino"`.
    """
    values = as_flags(options, model_dir=model)
    refuse_unknown(values, MODEL_GROUPS)
    return open_model(
        TrainedModelOptions.pick(values).as_initial(),
        task_flags(values),
        InferenceDeviceOptions.pick(values),
        EngineOptions.pick(values).engine,
    )


def task_flags(values: Given) -> Given:
    """Those of the flags that overrule the settings of a model's task."""
    return (
        ClassifierOptions.pick(values).non_default() | PublicTaskOptions.pick(values).non_default()
    )


def open_model(
    model: ModelOptions,
    given: Given | None = None,
    device: InferenceDeviceOptions | None = None,
    engine: str = "auto",
    is_one_job: bool = False,
) -> Predictor:
    """`given` are the task's flags. With `is_one_job`, no call follows the job that is expected."""
    given = given or {}
    device = device or InferenceDeviceOptions()
    version_dir = versions.find(str(model.init_checkpoint))
    # A SavedModel without our metadata is a fork's, of which only the weights are read.
    if version_dir and versions.read_metadata(version_dir):
        _refuse_flags(version_dir, {**model.non_default(), **device.non_default(), **given})
        if versions.format_of(version_dir) == versions.SAVED_MODEL:
            connect(device)  # It says where the model runs.
        return open_export(version_dir, engine, is_one_job)
    if device.non_default():
        if engine not in ("auto", "tensorflow"):
            raise UserError(
                f"--engine={engine} runs on the CPU. Drop it, or --{min(device.non_default())}."
            )
        engine = "tensorflow"

    from bert_tf.inference.engines import keras_model

    devices = connect(device)
    weights = open_weights(model)
    task = resolve_served(trained_for(weights, given), weights, given)
    return keras_model.build_predictor(weights, task, devices, engine)


def open_export(version_dir: str, engine: str = "auto", is_one_job: bool = False) -> Predictor:
    is_onnx = versions.format_of(version_dir) == versions.ONNX_MODEL
    engines = ("onnxruntime", "openvino") if is_onnx else ("tensorflow",)
    if engine not in ("auto", *engines):
        raise UserError(
            f"{version_dir} is {'ONNX' if is_onnx else 'a SavedModel'}, which --engine={engine} "
            "cannot run. Drop the flag, or name the run folder."
        )
    metadata = versions.require_metadata(version_dir)
    assert metadata.task
    task = rebuild(metadata.task)
    if is_onnx:
        tokenizer = versions.tokenizer_in(version_dir, metadata)
        folder = OnnxFolder(version_dir, sample_windows(task, tokenizer), metadata.quantize)
        predictor = Predictor(task, tokenizer, folder.open(engine, is_one_job))
    else:
        from bert_tf.inference.engines import saved_model

        predictor = saved_model.open_predictor(version_dir, task, metadata)
    predictor.columns, predictor.provenance = metadata.columns, metadata.provenance
    return predictor


def open_to_serve(model_dir: str, engine: str) -> Predictor:
    """A run folder or a checkpoint, with the task that its export would have."""
    from bert_tf.inference.engines import keras_model

    devices = connect()
    weights = open_weights(ModelOptions(init_checkpoint=model_dir))
    task = resolve_served(served_as(weights, {}), weights, {})
    if task.takes_pairs is None:
        logging.warning("Serving single texts. For pairs, export with --takes_pairs.")
        task = for_single_texts(task)
    predictor = keras_model.build_predictor(weights, task, devices, engine)
    predictor.network.expect(math.inf)
    return predictor


def open_pretrained(options: ModelOptions) -> SavedWeights:
    """A model to look into, on the default device."""
    if not options.init_checkpoint:
        raise UserError("Give --init_checkpoint, such as uncased_L-12_H-768_A-12.")
    connect()
    return open_weights(options)


def _refuse_flags(version_dir: str, flags: Given) -> None:
    names = flags.keys() - {"init_checkpoint"}
    if "task_name" in names:  # It may name the columns of a file, if it is the export's own task.
        settings = versions.require_metadata(version_dir).settings_of("classification")
        if settings.get("labels") == list(glue.task_named(flags["task_name"]).labels):
            names.remove("task_name")
    if names:
        raise UserError(
            f"{version_dir} is an export, which runs as it is. For --{min(names)}, name the run "
            "folder."
        )


def served_as(weights: SavedWeights, given: Given) -> type[Task]:
    """A model that was only pre-trained gives vectors, unless the flags expect labels of it."""
    task_type = trained_for(weights, given)
    expects_labels = given.keys() & {"labels", "task_name", "label_type", "takes_pairs"}
    if has_head(task_type, weights, given) or expects_labels or weights.unknown_head:
        return task_type
    weights.check_supported()
    logging.info("%s has no trained head, so it will give sentence vectors.", weights.origin)
    return Embedding


def resolve_served(
    task_type: type[Task], weights: SavedWeights, given: Given, unseen: Examples = ()
) -> Task:
    """The task with which a model answers. A flag that would change nothing for it is refused."""
    task: Task
    if task_type is Embedding:
        task = reading_of(task_type).resolve(weights, given)
    else:
        task = resolve_trained(task_type, weights, given, unseen)
    for name, value in sorted(given.items()):
        reason = _why_unused(task, name, value)
        if reason:
            raise UserError(f"--{name} does not apply to {weights.origin}: {reason}. Drop it.")
    return task


def for_single_texts(task: Task) -> Task:
    """A signature must know whether it takes pairs, which a model from elsewhere does not say."""
    return task.of({**task.record().settings, "takes_pairs": False})


def _why_unused(task: Task, name: str, value: Any) -> str | None:
    settings = vars(task)
    if name in ("task_name", "label_words") and task.classifies:  # They become other settings.
        return None
    if name == "scale_labels" or (name == "max_seq_length" and value == "auto"):
        return "only training reads it"
    if name == "takes_pairs":
        trained_on = "pairs of texts" if task.takes_pairs else "single texts"
        return None if value == task.takes_pairs else f"it takes {trained_on}"
    if name not in settings:
        return f"a {task.head_name} head has no such setting"
    if name == "labels" and not settings["labels"]:
        return "it gives a number"
    if name == "window_merge" and settings["truncation"] != "sliding":
        return "without --truncation=sliding, a text has one window"
    if name == "label_separator" and settings["label_type"] not in ("multi", "hierarchical"):
        return "its labels have no parts"
    return None
