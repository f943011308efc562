"""Opens a trained model in any of its stored forms. An ONNX export needs no TensorFlow."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.inference.engines.predictor import OnnxPredictor
from bert_tf.inference.interface import Predictor
from bert_tf.readers import glue
from bert_tf.runtime.options import DeviceOptions

if TYPE_CHECKING:
    from bert_tf.runtime.devices import Devices


def open_model(
    model: ModelOptions,
    given: Mapping[str, Any],
    options: DeviceOptions,
    engine: str = "auto",
    one_job: bool = False,
) -> tuple[Predictor, "Devices | None"]:
    """An export has no devices: it runs in this process alone."""
    version = versions.find(str(model.init_checkpoint))
    if version and versions.read_metadata(version):  # Otherwise a fork's, whose weights are read.
        flags = {*model.non_default(), *options.non_default(), *given} - {"init_checkpoint"}
        if "task_name" in given and _is_of_task(version, given["task_name"]):
            flags.remove("task_name")
        if flags:
            raise UserError(
                f"{version} is an export, which runs as it is. For --{min(flags)}, name the run "
                "folder."
            )
        if versions.format_of(version) == versions.SAVED_MODEL:
            from bert_tf.runtime.devices import connect

            connect(options)  # It says where the model runs.
        return open_export(version, engine, one_job), None
    if options.non_default() and engine not in ("auto", "tensorflow"):
        raise UserError(
            f"--engine={engine} runs on the CPU. Drop it, or --{min(options.non_default())}."
        )

    from bert_tf.inference.run_folders import open_trained

    return open_trained(model, given, options, "tensorflow" if options.non_default() else engine)


def _is_of_task(version_dir: str, task_name: str) -> bool:
    """Whether an export has the labels that the name of a public task stands for."""
    settings = versions.require_metadata(version_dir).settings_of("classification")
    return settings.get("labels") == list(glue.task_named(task_name).labels)


def open_export(version_dir: str, engine: str = "auto", one_job: bool = False) -> Predictor:
    is_onnx = versions.format_of(version_dir) == versions.ONNX_MODEL
    if engine != "auto" and is_onnx == (engine == "tensorflow"):
        raise UserError(
            f"{version_dir} is {'ONNX' if is_onnx else 'a SavedModel'}, which --engine={engine} "
            "cannot run. Drop the flag, or name the run folder."
        )
    if is_onnx:
        return OnnxPredictor(version_dir, engine, one_job)

    from bert_tf.inference.engines.saved_model import SavedModelPredictor
    from bert_tf.runtime.devices import connect

    connect()
    return SavedModelPredictor(version_dir)
