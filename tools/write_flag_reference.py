"""Writes docs/flags.md from the commands' options: `python -m tools.write_flag_reference`."""

import dataclasses
import importlib
import re
from pathlib import Path
from typing import Any

from bert_tf.commands import main

PAGE = Path(__file__).resolve().parent.parent / "docs/flags.md"
_INTRODUCTION = """# All flags

This page is written by `python -m tools.write_flag_reference`, from the same text as
`bert-tf COMMAND --helpfull`. [Running commands](running.md) explains how to write flags, and how to
keep them in a file. The auto recipe of `train` and `pretrain` replaces many of these defaults.
"""


def text() -> str:
    lines = [_INTRODUCTION, "## Commands", "", "| Command | Job | Common flags |", "|---|---|---|"]
    takers: dict[str, dict[str, list[str]]] = {}  # By heading and row, the commands.
    for command, common in main.COMMANDS.items():
        module = importlib.import_module(f"bert_tf.commands.{command}")
        job = str(module.__doc__).splitlines()[0]
        lines.append(f"| `{command}` | {job} | {', '.join(f'`--{flag}`' for flag in common)} |")
        seen = set(getattr(module, "IDLE_FLAGS", ()))
        for group in module.GROUPS:
            for field in dataclasses.fields(group):
                if field.name not in seen:
                    seen.add(field.name)
                    takers.setdefault(group.__doc__, {}).setdefault(_row(field), []).append(command)
    for heading, rows in takers.items():
        lines += ["", f"## {heading}"]
        for commands in dict.fromkeys(map(tuple, rows.values())):
            lines += ["", f"For {', '.join(f'`{command}`' for command in commands)}.", ""]
            lines += ["| Flag | Default | Meaning |", "|---|---|---|"]
            lines += [row for row in rows if tuple(rows[row]) == commands]
    return "\n".join([*lines, ""])


def _row(field: dataclasses.Field[Any]) -> str:
    default = "" if field.default in (None, "") else f"`{field.default}`"
    meaning = re.sub(r"([|<*\[\\])", r"\\\1", field.metadata["help"])
    if field.metadata["choices"]:
        meaning += f" One of {', '.join(f'`{one}`' for one in field.metadata['choices'])}."
    if field.metadata["required"]:
        default = "Required"
    return f"| `--{field.name}` | {default} | {meaning} |"


if __name__ == "__main__":
    PAGE.write_text(text(), "utf-8")
