"""Train on a labelled file, with the task, the model and the settings chosen for you.

  bert-tf train --train_file=train.csv --output_dir=run

It runs run_classifier, run_tagger or run_squad with --recipe=auto, and takes their flags. On up
to 5,000 rows, a classifier's model and method are chosen by cross-validation. With no rows,
--labels=billing,lost_parcel gives a first model from the names. It
prints the command that it chose. Any flag that you give wins. The recipe replaces several of the
defaults below, such as those of the learning rate, the epochs and the batch size.
"""

from typing import Any

from bert_tf.commands import fine_tuning, run_classifier, run_squad, run_tagger
from bert_tf.commands.flags import Flags, Groups, names_in
from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers import detect_task, splits
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.sources import open_source
from bert_tf.tasks.options import LabelOptions
from bert_tf.tuning.auto import RULES

_COMMANDS = {
    "classifier": run_classifier.COMMAND,
    "tagger": run_tagger.COMMAND,
    "squad": run_squad.COMMAND,
}


class TaskChoice(Options):
    """What to learn"""

    task: str | None = option(None, "By default, what the file holds.", choices=tuple(_COMMANDS))


_ALL = dict.fromkeys(group for command in _COMMANDS.values() for group in command.groups)
GROUPS: Groups = (TaskChoice, *(group for group in _ALL if group is not fine_tuning.RecipeChoice))


def run(flags: Flags) -> None:
    fine_tuning.run(*resolve(flags))


def resolve(flags: Flags) -> tuple[fine_tuning.Command, Flags]:
    """The command that trains on the file, and its flags."""
    has_rows = flags.typed.keys() & {"train_file", "data_dir"}
    if not (has_rows or "labels" in flags.typed) or not flags.typed.get("output_dir"):
        raise UserError("Give --train_file, and a new folder in --output_dir.")
    if not has_rows:  # The labels' names are the rows.
        first = {"task": "classifier", "method": "frozen", "label_names_as_rows": False}
        flags = Flags(flags.groups, {**first, **flags.typed})
    files = flags[FileOptions]
    takers = [name for name in _COMMANDS if not _foreign(name, flags)]
    name = flags[TaskChoice].task
    if not name and (len(takers) == 1 or files.task_name):
        name = takers[0] if takers else "classifier"
    if not name:
        source = open_source(splits.require_split("train", files))
        name = detect_task.task_of(source, flags[TableOptions], flags.typed)
        if files.train_file:  # The task's reader goes on with the same open file, or pipe.
            flags = Flags(flags.groups, {**flags.typed, "train_file": source})

    foreign = _foreign(name, flags)
    if foreign:
        raise UserError(
            f"--{min(foreign)} is not a flag of {RULES[name].command}, which trains on this "
            "file. Drop the flag, or give another --task."
        )
    values = _values(name, flags)
    steps = {"do_train": True}
    if values.keys() & {"test_file", "predict_file"}:
        steps["do_predict"] = True
    command = _COMMANDS[name]
    return command, Flags(command.groups, {**steps, **values, "recipe": "auto"})


def _values(name: str, flags: Flags) -> dict[str, Any]:
    """The typed flags, as that task's command takes them."""
    values = {flag: value for flag, value in flags.typed.items() if flag != "task"}
    if "max_seq_length" in values:
        values["max_seq_length"] = flags[LabelOptions].max_seq_length
    if "dev_file" in values and RULES[name].dev_flag not in values:
        values[RULES[name].dev_flag] = values.pop("dev_file")
    return values


def _foreign(name: str, flags: Flags) -> set[str]:
    """The typed flags that the task's command does not take."""
    return _values(name, flags).keys() - names_in(_COMMANDS[name].groups)
