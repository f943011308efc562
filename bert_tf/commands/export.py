"""Export a trained model for TF Serving, or as ONNX.

bert-tf export --model_dir=run --export_dir=served
bert-tf export --model_dir=run --export_dir=small --quantize=int8 \\
    --calibration_file=train.csv --dev_file=dev.csv
bert-tf export --model_dir=run --export_dir=served --like=old_saved_model
"""

from bert_tf.checkpoints.options import TrainedModelOptions
from bert_tf.commands.flags import Flags, names_in
from bert_tf.commands.unused import refuse_idle, refuse_layout, refuse_typed
from bert_tf.errors import UserError
from bert_tf.export.options import KEY_VARIABLE, ExportOptions, FormatOptions
from bert_tf.readers.options import DevOptions, FileOptions, PublicTaskOptions, TableOptions
from bert_tf.tasks.options import ClassifierOptions

GROUPS = (
    TrainedModelOptions,
    ExportOptions,
    FormatOptions,
    ClassifierOptions,
    DevOptions,
    TableOptions,
)
IDLE_FLAGS = {
    "scale_labels": "is for training",
    "keep_columns": "is for predict: an export writes no table",
}


def run(flags: Flags) -> None:
    refuse_idle(flags, IDLE_FLAGS)
    options = flags[ExportOptions]
    form = flags[FormatOptions]
    files = flags[FileOptions]
    model = flags[TrainedModelOptions].as_initial()
    if not options.export_dir:
        raise UserError("--export_dir is required. Name the folder for the versions.")
    if form.embedding_only and (files.dev_file or files.data_dir):
        raise UserError("Embeddings have no score to compare. Drop --dev_file and --data_dir.")
    if form.max_score_drop is not None and not (files.dev_file or files.data_dir):
        raise UserError("--max_score_drop needs rows to score. Give --dev_file.")
    _refuse_unused(flags, form, files)
    given = flags.non_default(ClassifierOptions, PublicTaskOptions)
    if form.takes_pairs is not None:
        given["takes_pairs"] = form.takes_pairs
    table = flags[TableOptions]

    from bert_tf.export import docker, exporting

    if form.is_plain:
        exporting.export_plain(model, given, options.export_dir, form, files, table)
        return
    path, task = exporting.export(model, given, options, form, files, table)
    if form.like:
        print(f"Serve {path} in the place of {form.like}, with the same server and flags.")
    elif form.is_onnx:
        print(f"To serve it in Docker, with a key in {KEY_VARIABLE}:")
        print(docker.commands(path, options.model_name))
    else:
        exporting.explain(task, options, form.text_ops)


def _refuse_unused(flags: Flags, form: FormatOptions, files: FileOptions) -> None:
    if not (files.dev_file or files.data_dir or form.calibration_file):
        reason = "is for reading --dev_file, --data_dir or --calibration_file, and none is given"
        refuse_typed(flags, names_in([TableOptions]), reason)
    if files.dev_file:
        refuse_typed(flags, ["data_dir"], "is not read, since --dev_file names the rows")
    if files.task_name and not form.calibration_file:
        refuse_layout(flags)
    if "xnli" not in (files.task_name or "").lower():
        refuse_typed(flags, ["xnli_language"], "is for --task_name=xnli")
    if form.is_plain:
        reason = f"is for a served model, and --format={form.format} writes a plain folder"
        refuse_typed(flags, ["model_name", "text_ops"], reason)
    elif form.text_ops and (form.is_onnx or form.like):
        refuse_typed(flags, ["text_ops"], "cannot be had: ONNX and --like take token ids")
