"""Pre-train a new model, or go on pre-training one, on masked records.

  bert-tf run_pretraining --input_file=records.tfrecord --output_dir=run --do_train --do_eval \\
      --init_checkpoint=uncased_L-12_H-768_A-12 --num_train_steps=1000 --num_warmup_steps=100
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from absl import logging

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, check_globs
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.unused import refuse_typed
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.outputs import Inputs
from bert_tf.pretraining.options import (
    OF_MASKING,
    PretrainingOptions,
    PretrainOptions,
    RecordOptions,
)
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import RunOptions, StepOptions, TrainOptions

if TYPE_CHECKING:  # --help need not wait for it.
    from bert_tf.reports.facts import Facts


class RecipeChoice(Options):
    """Recipe"""

    recipe: str = option(
        "original",
        "'auto' chooses settings that reach the same loss several times sooner than Google's. Any "
        "flag that you give wins.",
        choices=("original", "auto"),
    )


_OF_OPTIONS = (  # In the order of the fields of `PretrainOptions`.
    RunOptions,
    ModelOptions,
    RecordOptions,
    PretrainingOptions,
    TrainOptions,
    StepOptions,
    ExportOptions,
    DeviceOptions,
)
GROUPS = (RecipeChoice, *_OF_OPTIONS)


def run(flags: Flags, also_read: Sequence[str] = ()) -> "Facts | None":
    """The files `also_read` are kept from --overwrite, as those of the flags are."""
    check(flags)
    records = flags[RecordOptions]
    if not records.input_file and (flags[RunOptions].do_train or not records.eval_file):
        raise UserError("--input_file is required. Make records with create_pretraining_data.")
    check_globs(records.input_file, records.eval_file)
    has_recipe = flags[RecipeChoice].recipe == "auto"
    if not has_recipe:
        _check_masking(flags)

    from bert_tf.pretraining import auto_recipe, pretrain  # They load TensorFlow.

    inputs = Inputs([*inputs_of(flags.typed).paths, *also_read])
    if has_recipe and flags[RunOptions].do_train:
        typed = {name: value for name, value in flags.typed.items() if name != "recipe"}
        flags = Flags(GROUPS, auto_recipe.choose_flags(typed, _options(flags, True), inputs))
        _check_masking(flags)
        logging.info("The auto recipe chose:\n  %s", flags.command_line("run_pretraining").text)
    return pretrain.pretrain(_options(flags, has_recipe), inputs)


def check(flags: Flags) -> None:
    """All that can be checked without the records."""
    steps = flags[RunOptions]
    if not (steps.do_train or steps.do_eval):
        raise UserError("There is nothing to do. Give --do_train or --do_eval.")
    if not steps.output_dir:
        raise UserError("--output_dir is required. Name a folder for the results.")
    if flags[RecordOptions].eval_file:
        refuse_typed(flags, ["max_eval_steps"], "is not for --eval_file, which is read whole")
    if flags[StepOptions].time_budget:
        refuse_typed(flags, ["num_train_steps"], "and --time_budget both say when to stop")
    if not flags[ExportOptions].export_dir:
        refuse_typed(flags, ["model_name"], "names the model of --export_dir, and there is none")


def _check_masking(flags: Flags) -> None:
    objective = flags[PretrainingOptions]
    masks = objective.non_default().keys() & OF_MASKING
    if masks and not objective.dynamic_masking:
        raise UserError(
            "The records are already masked. Add --dynamic_masking, or give the masking flags "
            "to create_pretraining_data."
        )


def _options(flags: Flags, has_recipe: bool) -> PretrainOptions:
    groups: list[Any] = [flags[group] for group in _OF_OPTIONS]
    return PretrainOptions(flags.command_line("run_pretraining"), has_recipe, *groups)
