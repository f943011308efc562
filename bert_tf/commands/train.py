"""Train on a labelled file, with the task, the model and the settings chosen for you.

  bert-tf train --train_file=train.csv --output_dir=run

It runs run_classifier, run_tagger or run_squad with --recipe=auto, and takes their flags. It
prints the command that it chose. Any flag that you give wins. The recipe replaces several of the
defaults below, such as those of the learning rate, the epochs and the batch size.
"""

import importlib
from typing import Any

from bert_tf.commands import recipe
from bert_tf.commands.flags import Flags, names_in
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers import splits
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.tasks.options import LabelOptions
from bert_tf.tuning.auto import KINDS


class TaskChoice(Options):
    """What to learn"""

    task: str | None = option(None, "By default, what the file holds.", choices=tuple(KINDS))


_COMMANDS = {
    name: importlib.import_module(f"bert_tf.commands.{kind.command}")
    for name, kind in KINDS.items()
}
_ALL = dict.fromkeys(group for command in _COMMANDS.values() for group in command.GROUPS)
GROUPS = (TaskChoice, *(group for group in _ALL if group is not recipe.RecipeChoice))


def run(flags: Flags) -> None:
    if not flags.typed.keys() & {"train_file", "data_dir"} or not flags.typed.get("output_dir"):
        raise UserError("Give --train_file, and a new folder in --output_dir.")
    name = flags[TaskChoice].task or _task_of(flags)
    if foreign := _foreign(name, flags):
        raise UserError(
            f"--{min(foreign)} is not a flag of {KINDS[name].command}, which trains on this "
            "file. Drop the flag, or give another --task."
        )
    values = _values(name, flags)
    steps = {"do_train": True}
    if values.keys() & {"test_file", "predict_file"}:
        steps["do_predict"] = True
    command = _COMMANDS[name]
    command.run(Flags(command.GROUPS, {**steps, **values, "recipe": "auto"}))


def _task_of(flags: Flags) -> str:
    """The one task that takes these flags, or else the one whose reader takes the file."""
    files = flags[FileOptions]
    takers = [name for name in KINDS if not _foreign(name, flags)]
    if len(takers) == 1 or files.task_name:
        return (takers or [*KINDS])[0]

    path, faults = splits.require_split("train", files), {}
    for name, kind in KINDS.items():
        try:
            with recipe.previewing(path):
                kind.check(path, flags[TableOptions], flags.typed)
        except (UserError, IsADirectoryError) as error:
            faults[name] = str(error)
    fitting = [name for name in KINDS if name not in faults]
    if not fitting:
        if len(set(faults.values())) == 1:
            raise UserError(faults.popitem()[1])
        reasons = "".join(f"\n  For --task={name}: {fault}" for name, fault in faults.items())
        raise UserError(f"No task can read {path}. Correct it for the one that you mean.{reasons}")
    if len(fitting) > 1:
        choices = " or ".join(f"--task={name}" for name in fitting)
        raise UserError(f"{path} can be read in more than one way. Give {choices}.")
    return fitting[0]


def _values(name: str, flags: Flags) -> dict[str, Any]:
    """The typed flags, as that task's command takes them."""
    values = {flag: value for flag, value in flags.typed.items() if flag != "task"}
    if "max_seq_length" in values:
        values["max_seq_length"] = flags[LabelOptions].max_seq_length
    if "dev_file" in values and KINDS[name].dev_flag not in values:
        values[KINDS[name].dev_flag] = values.pop("dev_file")
    return values


def _foreign(name: str, flags: Flags) -> set[str]:
    return _values(name, flags).keys() - names_in(_COMMANDS[name].GROUPS)
