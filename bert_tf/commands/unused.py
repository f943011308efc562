"""A typed flag is honoured or refused, even if it was given its default value."""

from collections.abc import Iterable, Mapping

from bert_tf.commands.flags import Flags
from bert_tf.errors import UserError

_LAYOUT = "text_column", "pair_column", "label_column", "header", "column_separator"


def refuse_typed(flags: Flags, names: Iterable[str], reason: str) -> None:
    """`reason` follows the flag's name, and says why it would do nothing."""
    typed = flags.typed.keys() & names
    if typed:
        raise UserError(f"--{min(typed)} {reason}. Drop it.")


def refuse_idle(flags: Flags, idle: Mapping[str, str]) -> None:
    """A command's `IDLE_FLAGS` are those of its groups that never act in it, each with a reason."""
    for name, reason in idle.items():
        refuse_typed(flags, [name], reason)


def refuse_layout(flags: Flags) -> None:
    """For a command that reads only the files of a public task."""
    refuse_typed(flags, _LAYOUT, "is for your own files: --task_name fixes the columns")
