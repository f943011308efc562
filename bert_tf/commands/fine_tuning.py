"""What the commands that learn from labels share. It is not a command itself."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.commands.flags import Flags, Groups, names_in
from bert_tf.commands.inputs import inputs_of
from bert_tf.commands.unused import refuse_idle, refuse_layout, refuse_typed
from bert_tf.errors import UserError
from bert_tf.export.options import ExportOptions
from bert_tf.options import Options, option
from bert_tf.readers import labels, processors, splits
from bert_tf.readers.example import Example
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.sources import Source
from bert_tf.runtime.options import DeviceOptions
from bert_tf.tasks.options import LabelOptions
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
    MethodOptions,
    RateOptions,
    RecipeOptions,
    RegularizationOptions,
    RepeatOptions,
    StoppingOptions,
)
from bert_tf.tuning import auto

if TYPE_CHECKING:  # --help need not wait for it.
    from bert_tf.inference.predictor import Predictor

InMemory = Mapping[str, Sequence[Example]]
_FOR_PROCESSORS = ("data_dir", "vocab_file", "do_lower_case", "max_seq_length", "init_checkpoint")


class RecipeChoice(Options):
    """Recipe"""

    recipe: str = option(
        "original",
        "'auto' chooses the model, a dev set and the training flags from the data and the device. "
        "Any flag that you give wins.",
        choices=("original", "auto"),
    )


class Command(NamedTuple):
    groups: Groups
    idle_flags: Mapping[str, str]  # Those of its groups that it refuses, each with the reason.
    # Checks the flags. The splits that it is given are in memory, and need no file.
    build_options: Callable[[Flags, Collection[str]], FineTuneOptions]
    auto_rules: auto.TaskRules | None = None
    from_processor: processors.Converter | None = None
    has_default_model: bool = False  # A sentence model, even without the auto recipe.


def groups(*own: type[Options]) -> tuple[type[Options], ...]:
    """A command's own groups come right after the model."""
    recipes = (
        RateOptions,
        RegularizationOptions,
        StoppingOptions,
        RepeatOptions,
        DistillationOptions,
    )
    training = RecipeChoice, TrainOptions, EpochOptions, *recipes
    return RunOptions, PredictOptions, ModelOptions, *own, *training, ExportOptions, DeviceOptions


def run(
    command: Command, typed: Flags, in_memory: Mapping[str, Sequence[Example]] = {}
) -> "Predictor":
    """Checks the flags, lets the rows choose what was left open, and fine-tunes."""
    refuse_idle(typed, command.idle_flags)
    has_all_data = not in_memory and _are_on_disk(typed)
    flags, examples = _with_processor(command, typed, in_memory)
    examples = _with_names_as_rows(flags, examples)
    first = command.build_options(flags, examples)

    from bert_tf.fine_tuning import choosing, fine_tune  # They load TensorFlow.

    def finished(options: FineTuneOptions) -> FineTuneOptions:
        options = dataclasses.replace(options, writes_records=first.writes_records)
        line = options.command
        # Where a fork's processor has read the rows, do as Google's script does.
        if flags is not typed:
            line = typed.command_line(line.name)
            options = dataclasses.replace(options, writes_records=True, scores_every_row=True)
        return dataclasses.replace(options, command=line._replace(has_all_data=has_all_data))

    def build(chosen: Mapping[str, Any]) -> FineTuneOptions:
        return finished(command.build_options(Flags(flags.groups, chosen), examples))

    values = {name: v for name, v in flags.typed.items() if v is not None and name != "recipe"}
    if command.auto_rules and first.trains and flags[RecipeChoice].recipe == "auto":
        if flags is not typed and "method" in names_in(flags.groups):  # As with --task_name.
            values.setdefault("method", "fine_tuning")
        choice = choosing.by_auto_recipe(command.auto_rules, values, first, examples, build)
    elif command.has_default_model and _names_no_model(first):
        choice = choosing.sentence_model(values, first, examples, build)
    else:
        choice = choosing.Choice(finished(first), examples)
    return fine_tune.fine_tune(*choice)


def _with_names_as_rows(flags: Flags, in_memory: InMemory) -> InMemory:
    """With --labels and no training rows, a frozen encoder learns from the names alone."""
    typed = flags.typed
    has_rows = "train" in in_memory or typed.get("train_file") or typed.get("data_dir")
    if has_rows or not (typed.get("do_train") and typed.get("method") == "frozen"):
        return in_memory
    names = [name for name in flags[LabelOptions].labels or () if name != typed.get("none_label")]
    for name in names:
        if not labels.as_words(name):
            raise UserError(
                f"Without --train_file, the labels' names are all there is to learn from, and "
                f"{name!r:.40} says nothing. Name each label in words, such as lost_card."
            )
    return {**in_memory, "train": labels.as_rows(names)} if names else in_memory


def _are_on_disk(flags: Flags) -> bool:
    """False if a table in Python stands in for a file."""
    return all(value.path for value in flags.typed.values() if isinstance(value, Source))


def _names_no_model(options: FineTuneOptions) -> bool:
    uses_output_dir = options.run.output_dir and not options.trains
    return not (options.model.init_checkpoint or options.model.bert_config_file or uses_output_dir)


def _with_processor(command: Command, flags: Flags, in_memory: InMemory) -> tuple[Flags, InMemory]:
    """Turns --processor into examples and --labels. It reads no split that has its own source."""
    named = flags.typed.get("processor")
    if not (named and command.from_processor):
        return flags, in_memory
    processor = processors.Processor.parse(named)
    files = flags[FileOptions]
    if not files.data_dir:
        raise UserError("--processor reads --data_dir. Give that.")
    _, evaluates, _ = steps(flags)
    wanted = _wanted_splits(flags, has_dev=not files.dev_fraction)
    asked = [s for s in wanted if s not in in_memory and not getattr(files, f"{s}_file")]
    values = {name: value for name, value in flags.typed.items() if name != "data_dir"}
    # Wrong flags are refused before the fork's script runs.
    command.build_options(Flags(flags.groups, values), [*in_memory, *asked])

    shown = {name: value for name, value in flags.typed.items() if name in _FOR_PROCESSORS}
    optional = () if evaluates else ["dev"]
    names, rows = processors.read(processor, shown, asked, command.from_processor, optional)
    if len(names) > 1 and not values.get("labels") and values.get("label_type") != "regression":
        values["labels"] = names
    return Flags(flags.groups, values), {**rows, **in_memory}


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


def _wanted_splits(flags: Flags, has_dev: bool) -> list[str]:
    trains, evaluates, predicts = steps(flags)
    holds_out = bool(flags[FileOptions].dev_fraction) and not has_dev
    is_wanted = {
        "train": trains or (evaluates and holds_out),
        "dev": (evaluates and not holds_out) or (trains and has_dev),  # It scores each epoch.
        "test": predicts,
    }
    return [split for split in is_wanted if is_wanted[split]]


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

    _refuse_unused(flags, files)
    if trains:
        _refuse_unused_by_method(flags, task_name)
    wanted = _wanted_splits(flags, has_dev=bool(splits.find_split("dev", files)))
    to_read = [split for split in wanted if split not in in_memory]
    for split in to_read:
        splits.require_split(split, files)

    regular = flags[RegularizationOptions]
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


def _refuse_unused_by_method(flags: Flags, task_name: str) -> None:
    given, method = flags.non_default(), flags[MethodOptions].method
    is_auto = flags[RecipeChoice].recipe == "auto"
    if not is_auto:
        refuse_typed(flags, ["time_budget"], "is for the search of --recipe=auto")
    if "unlabelled_file" not in given and "self_training" in given:
        raise UserError("--self_training needs an --unlabelled_file. Give one, or drop it.")
    if "unlabelled_file" in given and "teacher" not in given and task_name != "classification":
        raise UserError("--unlabelled_file needs a --teacher to label it.")
    if method == "fine_tuning" and not (is_auto and "method" not in flags.typed):
        names = given.keys() & {"head_penalty", "label_names_as_rows", "self_training"}
        refuse_typed(flags, names, "is for a fitted head, which --method=fine_tuning has not")
    if method == "frozen":
        refuse_typed(
            flags, auto.STEP_FLAGS, "is for training steps, and --method=frozen makes none"
        )
    if method != "fine_tuning":
        names = auto.FINE_TUNING_FLAGS if method != "head_first" else {"teacher"}
        refuse_typed(flags, names, f"does not go with --method={method}")


def _refuse_unused(flags: Flags, files: FileOptions) -> None:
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
