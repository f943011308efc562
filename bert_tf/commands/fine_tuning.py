"""What the commands that learn from labels share. It is not a command itself."""

from collections.abc import Collection, Mapping
from typing import Any

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.recipe import RecipeChoice
from bert_tf.commands.unused import refuse_layout, refuse_typed
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options
from bert_tf.readers import splits
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.runtime.options import DeviceOptions
from bert_tf.training.options import (
    EpochOptions,
    FineTuneOptions,
    PredictOptions,
    RunOptions,
    SupervisedOptions,
    TrainOptions,
)
from bert_tf.training.recipes.options import (
    DistillationOptions,
    RateOptions,
    RecipeOptions,
    RegularOptions,
    RepeatOptions,
    StoppingOptions,
)


def groups(*own: type[Options]) -> tuple[type[Options], ...]:
    """A command's own groups come right after the model."""
    recipes = RateOptions, RegularOptions, StoppingOptions, RepeatOptions, DistillationOptions
    training = RecipeChoice, TrainOptions, EpochOptions, *recipes
    return RunOptions, PredictOptions, ModelOptions, *own, *training, ExportOptions, DeviceOptions


def steps(flags: Flags) -> tuple[bool, bool, bool]:
    """Whether to train, evaluate and predict. Unless a step is named, a file asks for its step."""
    typed = {name: value for name, value in flags.typed.items() if value is not None}
    names_a_step = any(typed.get(flag) for flag in ("do_train", "do_eval", "do_predict"))

    def asks(flag: str, *files: str) -> bool:
        return bool(typed.get(flag, not names_a_step and any(map(typed.get, files))))

    return (
        asks("do_train", "train_file"),
        asks("do_eval", "dev_file", "dev_fraction"),
        asks("do_predict", "test_file", "predict_file"),
    )


def build_options(
    flags: Flags, command: str, task_name: str, task: Mapping[str, Any], in_memory: Collection[str]
) -> FineTuneOptions:
    """`task` holds the task's own flags. The splits `in_memory` need no file."""
    files = flags[FileOptions]
    trains, evaluates, predicts = steps(flags)
    if not (trains or evaluates or predicts):
        raise UserError("There is nothing to do. Give --do_train, --do_eval or --do_predict.")
    if trains and not flags[RunOptions].output_dir:
        raise UserError("--output_dir is required for training. Name a new folder.")

    _refuse_unused(flags, files, task_name)
    has_dev = bool(splits.find_split("dev", files))  # Training then evaluates each epoch.
    holds_out = bool(files.dev_fraction) and not has_dev
    wanted = {
        "train": trains or (evaluates and holds_out),
        "dev": (evaluates and not holds_out) or (trains and has_dev),
        "test": predicts,
    }
    to_read = [split for split in wanted if wanted[split] and split not in in_memory]
    for split in to_read:
        splits.require_split(split, files)

    regular = flags[RegularOptions]
    if trains and regular.head_dropout is not None:
        task = {**task, "head_dropout": regular.head_dropout}
    return FineTuneOptions(
        command=flags.command_line(command),
        task_name=task_name,
        task=task,
        trains=trains,
        evaluates=evaluates,
        splits=to_read,
        files=files,
        model=flags[ModelOptions],
        run=flags[RunOptions],
        predict_batch_size=flags[PredictOptions].predict_batch_size,
        training=SupervisedOptions(flags[TrainOptions], flags[EpochOptions], flags[TableOptions]),
        recipes=RecipeOptions(*(flags[group] for group in RecipeOptions.__annotations__.values())),
        export=flags[ExportOptions],
        devices=flags[DeviceOptions],
        inputs=inputs_of(flags.typed),
        writes_records=bool(files.task_name),
        scores_every_row=bool(files.task_name),
    )


def _refuse_unused(flags: Flags, files: FileOptions, task_name: str) -> None:
    """The flags of a step that is switched off are accepted, as in Google's scripts."""
    given = flags.non_default()
    if "export_dir" not in given:
        refuse_typed(flags, ["model_name"], "names the model of --export_dir, and there is none")
    if "adversarial" not in given:
        refuse_typed(flags, ["adversarial_epsilon"], "is for --adversarial")
    if given.get("adversarial") != "pgd":
        refuse_typed(flags, ["adversarial_steps"], "is for --adversarial=pgd")
    if "teacher" not in given:
        refuse_typed(flags, ["distill_temperature", "distill_weight"], "is for --teacher")
    if not given.keys() & {"test_file", "data_dir", "processor"}:
        refuse_typed(flags, ["keep_columns"], "is for the answers to --test_file")
    if "xnli" not in (files.task_name or "").lower():
        refuse_typed(flags, ["xnli_language"], "is for --task_name=xnli")
    if files.task_name and "unlabelled_file" not in given:
        refuse_layout(flags)
    if task_name == "tagging":
        refuse_typed(flags, ["pair_column", "number_columns"], "is not for a tagger")
    else:
        refuse_typed(flags, ["offsets"], "is for a tagger's entities")


def run(options: FineTuneOptions) -> None:
    from bert_tf.fine_tuning.fine_tune import fine_tune

    fine_tune(options)
