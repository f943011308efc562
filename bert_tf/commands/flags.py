"""Turns groups of options into absl flags, and typed flags back into options."""

import dataclasses
import os
import shutil
import textwrap
import typing
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from absl import flags

from bert_tf import storage
from bert_tf.checkpoints.locate import repository_of
from bert_tf.commands.inputs import MODEL_FLAGS
from bert_tf.errors import UserError
from bert_tf.options import Options, refuse_unknown
from bert_tf.readers.lines import read_lines
from bert_tf.readers.processors import with_own_task
from bert_tf.readers.sources import Source
from bert_tf.training.command_line import CommandLine

Group = TypeVar("Group", bound=Options)
Groups = Sequence[type[Options]]  # In the order that `--help` shows them.
_DEFINERS: dict[Any, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    list[str]: flags.DEFINE_list,
}
FULL_HELP = "--helpfull"
HELP = {"-h", "--help", "-help", "--helpshort", FULL_HELP}
# Google's BERT code took these from absl, so old command lines may hold them.
_LOGGING_FLAGS = ("logtostderr", "alsologtostderr", "log_dir", "verbosity", "stderrthreshold")


class Flags:
    """The flags that were typed for a command, checked. `flags[ModelOptions]` is one group."""

    def __init__(self, groups: Groups, typed: Mapping[str, Any]) -> None:
        refuse_unknown(typed, groups)
        self.groups, self.typed = groups, with_own_task(typed)
        self.non_default()  # Each group checks its values as it is built.

    def __getitem__(self, group: type[Group]) -> Group:
        return group.pick(self.typed)

    def non_default(self, *groups: type[Options]) -> dict[str, Any]:
        """The options that differ from their defaults, in these groups or else in all."""
        return {
            n: v for group in groups or self.groups for n, v in self[group].non_default().items()
        }

    def as_paths(self, *groups: type[Options]) -> dict[str, Any]:
        """`non_default`, with an opened file as its path. A table in Python has None."""
        values = self.non_default(*groups)
        return {name: v.path if isinstance(v, Source) else v for name, v in values.items()}

    def command_line(self, command: str) -> CommandLine:
        # A step that is switched off must be named, or else its file would ask for it.
        off = {n: v for n, v in self.typed.items() if n.startswith("do_") and v is False}
        return CommandLine(command, takes=names_in(self.groups)).changed(self.as_paths() | off)

    def typed_line(self, command: str) -> CommandLine:
        """With every typed flag, since a recipe would choose one that is left out."""
        return CommandLine(command, takes=names_in(self.groups)).changed(self.typed)


def names_in(groups: Groups) -> set[str]:
    return {field.name for field in _fields(groups)}


def _fields(groups: Groups) -> list[dataclasses.Field[Any]]:
    """Where groups share a flag, the first one declares it."""
    found: dict[str, dataclasses.Field[Any]] = {}
    for group in groups:
        for field in dataclasses.fields(group):
            found.setdefault(field.name, field)
    return list(found.values())


def parse(groups: Groups, arguments: Sequence[str]) -> Flags:
    fields = _fields(groups)
    values = flags.FlagValues()
    values.set_gnu_getopt()
    for field in fields:
        # Of a union, the first type is the one that is parsed.
        kind = field.type if field.type in _DEFINERS else typing.get_args(field.type)[0]
        _DEFINERS[kind](field.name, field.default, field.metadata["help"], flag_values=values)
    for name in _LOGGING_FLAGS:
        values[name] = flags.FLAGS[name]
    try:
        _, *stray = values(["bert-tf", *_with_flag_files(arguments)])
    except flags.Error as error:
        raise UserError(f"{str(error).rstrip('.? ')}. See --helpfull.") from None
    taker = next((field.name for field in fields if field.metadata["positional"]), None)
    if taker:
        values[taker].parse([*(values[taker].value or ()), *stray])
    elif stray:
        raise UserError(f"{stray[0]!r} is not a flag. Write flags as --name=value; see --help.")
    parsed = Flags(groups, {f.name: values[f.name].value for f in fields if values[f.name].present})

    for field in fields:
        path = values[field.name].value
        if not isinstance(path, str) or not path or storage.is_remote(path) or path == "-":
            continue
        if field.name in MODEL_FLAGS:
            repository_of(path)
        elif field.metadata["exists"] and not storage.exists(path):
            raise UserError(f"--{field.name}={path}: no such file or folder. Check the path.")
    return parsed


def _with_flag_files(arguments: Sequence[str], open_files: Sequence[str] = ()) -> Iterator[str]:
    """As absl's --flagfile, but in any encoding."""
    words = iter(arguments)
    for word in words:
        name, has_value, path = word.partition("=")
        if name not in ("--flagfile", "-flagfile"):
            yield word
            continue
        path = os.path.expanduser(path if has_value else next(words, ""))
        if path in open_files or not storage.exists(path):
            fault = "it includes itself" if path in open_files else "no such file"
            raise UserError(f"--flagfile={path}: {fault}. Check the path.")
        lines = (line.strip() for _, line in read_lines(path))
        inner = [line for line in lines if line and not line.startswith(("#", "//"))]
        yield from _with_flag_files(inner, [*open_files, path])


def check_globs(*patterns: str | None, in_folders: bool = False) -> None:
    for pattern in patterns:
        if pattern and not storage.is_remote(pattern):
            storage.matching(pattern, in_folders)


def describe(groups: Groups, common: Sequence[str], idle: Collection[str], in_full: bool) -> str:
    """The `common` flags. `in_full`, also the others that are not `idle`, by group."""
    left = {field.name: field for field in _fields(groups) if field.name not in idle}
    sections = {"Common flags": [*common]}
    for group in groups if in_full else ():
        sections.setdefault(str(group.__doc__), []).extend(group.__dataclass_fields__)
    lines = []
    for heading, names in sections.items():
        fields = [left.pop(name) for name in names if name in left]
        if fields:
            lines += ["", f"{heading}:"]
        for field in fields:
            lines += [f"  {_usage(field)}", *wrapped(field.metadata["help"], " " * 6)]
    if left:
        lines += ["", f"{FULL_HELP} lists the {len(left)} other flags."]
    return "\n".join(lines)


def _usage(field: dataclasses.Field[Any]) -> str:
    usage = f"--{field.name}"
    if field.metadata["choices"]:
        usage += "=" + "|".join(field.metadata["choices"])
    if field.metadata["required"]:
        usage += " (required)"
    if field.default not in (None, ""):
        usage += f"  (default: {field.default})"
    return usage


def wrapped(text: str, start: str) -> list[str]:
    """Lines that fit the terminal. The first follows `start`, and the others stand under it."""
    width = max(min(shutil.get_terminal_size().columns, 100), len(start) + 20)
    indents: dict[str, Any] = {"initial_indent": start, "subsequent_indent": " " * len(start)}
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False, **indents)
