"""Pre-train a new model, or go on pre-training one, on masked records.

  bert-tf run_pretraining --input_file=records.tfrecord --output_dir=run --do_train --do_eval \\
      --init_checkpoint=uncased_L-12_H-768_A-12 --num_train_steps=1000 --num_warmup_steps=100
"""

from typing import Any

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, check_globs
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.pretraining.options import PretrainingOptions, PretrainOptions, RecordOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import RunOptions, StepOptions, TrainOptions

GROUPS = (
    RunOptions,
    ModelOptions,
    RecordOptions,
    PretrainingOptions,
    TrainOptions,
    StepOptions,
    ExportOptions,
    DeviceOptions,
)


def run(flags: Flags) -> None:
    steps = flags[RunOptions]
    records = flags[RecordOptions]
    if not (steps.do_train or steps.do_eval):
        raise UserError("There is nothing to do. Give --do_train or --do_eval.")
    if not steps.output_dir:
        raise UserError("--output_dir is required. Name a folder for the results.")
    if not records.input_file and (steps.do_train or not records.eval_file):
        raise UserError("--input_file is required. Make records with create_pretraining_data.")
    if records.eval_file:
        refuse_typed(flags, ["max_eval_steps"], "is not for --eval_file, which is read whole")
    if not flags[ExportOptions].export_dir:
        refuse_typed(flags, ["model_name"], "names the model of --export_dir, and there is none")
    check_globs(records.input_file, records.eval_file)

    from bert_tf.pretraining.pretrain import pretrain

    groups: list[Any] = [flags[group] for group in GROUPS]
    pretrain(
        PretrainOptions(flags.command_line("run_pretraining"), *groups), inputs_of(flags.typed)
    )
