"""Turns groups of options into absl flags, and parsed flags back into a job."""

import dataclasses
import shutil
import textwrap
import typing
from collections.abc import Sequence
from typing import Any, TypeVar

from absl import flags

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.model.locate import repository_of
from bert_tf.workflows.jobs import Job

J = TypeVar("J", bound=Job)
_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    list[str]: flags.DEFINE_list,
}
HELP = {"-h", "--help", "-help", "--helpfull", "--helpshort"}
# The original took these from absl, so old command lines may hold them.
_LOGGING_FLAGS = ("logtostderr", "alsologtostderr", "log_dir", "verbosity", "stderrthreshold")
_INDENT: dict[str, Any] = {"initial_indent": " " * 6, "subsequent_indent": " " * 6}


def parse(job: type[J], arguments: Sequence[str]) -> J:
    fields = [field for group in job.groups().values() for field in dataclasses.fields(group)]
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for field in fields:
        # Of a union, the first type is the one that is parsed.
        kind = field.type if field.type in _DEFINERS else typing.get_args(field.type)[0]
        _DEFINERS[kind](field.name, field.default, field.metadata["help"], flag_values=values)
    for name in _LOGGING_FLAGS:
        values[name] = flags.FLAGS[name]
    try:
        _, *stray = values(["bert-tf", *arguments])
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.')}. See --help.") from None
    if stray:
        raise UserError(f"{stray[0]!r} is not a flag. Write flags as --name=value; see --help.")
    parsed = job.of({field.name: values[field.name].value for field in fields})

    for field in fields:
        path = values[field.name].value
        if not isinstance(path, str) or not path or storage.is_remote(path) or path == "-":
            continue
        if field.name in ("init_checkpoint", "model_dir", "teacher"):
            repository_of(path)
        elif field.metadata["exists"] and not storage.exists(path):
            raise UserError(f"--{field.name}={path}: no such file or folder. Check the path.")
    return parsed


def check_globs(*patterns: str | None) -> None:
    for pattern in patterns:
        if pattern and not storage.is_remote(pattern):
            storage.matching(pattern)


def describe(job: type[Job]) -> str:
    """The job's flags, under the heading of each group."""
    width = min(shutil.get_terminal_size().columns, 100)
    lines = []
    for group in job.groups().values():
        lines += ["", f"{group.__doc__}:"]
        for field in dataclasses.fields(group):
            choices = "|".join(field.metadata["choices"])
            default = " (required)" if field.metadata["required"] else ""
            default += "" if field.default in (None, "") else f"  (default: {field.default})"
            lines.append(f"  --{field.name}{f'={choices}' if choices else ''}{default}")
            lines += textwrap.wrap(field.metadata["help"], width, **_INDENT)
    return "\n".join(lines)
