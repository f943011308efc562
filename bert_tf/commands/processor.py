"""`--processor`: turns a fork's reader into examples and `--labels`. It is not a command itself."""

import dataclasses
import functools
from collections.abc import Callable

from bert_tf.commands.fine_tuning import steps
from bert_tf.commands.flags import Flags
from bert_tf.commands.recipe import BuildOptions, InMemory
from bert_tf.errors import UserError
from bert_tf.readers import processors
from bert_tf.readers.options import FileOptions
from bert_tf.training.options import FineTuneOptions

_SHOWN = ("data_dir", "vocab_file", "do_lower_case", "max_seq_length", "init_checkpoint")


def reading(convert: processors.Converter) -> Callable[[BuildOptions], BuildOptions]:
    """Makes a command's `build_options` honour --processor."""
    return lambda build_options: functools.partial(_build_options, build_options, convert)


def _build_options(
    build_options: BuildOptions, convert: processors.Converter, flags: Flags, in_memory: InMemory
) -> FineTuneOptions:
    """A split that is in memory, or has a file of its own, is not asked of the processor."""
    if not (named := flags[processors.ProcessorOptions].processor):
        return build_options(flags, in_memory)
    processor, files = processors.Processor.parse(named), flags[FileOptions]
    if files.task_name or not files.data_dir:
        raise UserError("--processor reads --data_dir. Give that, and no --task_name.")
    trains, evaluates, predicts = steps(flags)
    holds_out = bool(files.dev_fraction)
    wanted = {
        "train": trains or (evaluates and holds_out),
        "dev": (trains or evaluates) and not holds_out,
        "test": predicts,
    }
    splits = [s for s in wanted if wanted[s] and s not in in_memory]
    splits = [split for split in splits if not getattr(files, f"{split}_file")]
    typed = {name: value for name, value in flags.typed.items() if name != "data_dir"}
    # Wrong flags are refused before the script runs.
    build_options(
        Flags(flags.groups, typed | {"recipe": "original"}),
        dict.fromkeys([*in_memory, *splits], ()),
    )

    shown = {name: value for name, value in flags.typed.items() if name in _SHOWN}
    labels, rows = processors.read(processor, shown, splits, convert, () if evaluates else ["dev"])
    if len(labels) > 1 and not typed.get("labels") and typed.get("label_type") != "regression":
        typed["labels"] = labels
    options = build_options(Flags(flags.groups, typed), {**rows, **in_memory})
    command = flags.command_line(options.command.name)
    return dataclasses.replace(
        options, command=command, examples=rows, writes_records=True, scores_every_row=True
    )
