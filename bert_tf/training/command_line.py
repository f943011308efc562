"""A command, as the report shows it and as its advice changes it."""

import shlex
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Self


class CommandLine(NamedTuple):
    name: str = ""
    flags: Mapping[str, Any] = {}  # Those that differ from their defaults.
    takes: Collection[str] = ()  # The names of all its flags.
    note: str = ""
    has_all_data: bool = True  # False if some rows were given in Python.

    @property
    def text(self) -> str:
        return f"bert-tf {self.name} {as_flags(self.flags)}"

    def changed(self, flags: Mapping[str, Any]) -> Self:
        """A value of None takes its flag away. Flags that the command lacks are left out."""
        known = {name: value for name, value in flags.items() if name in self.takes}
        merged = {**self.flags, **known}
        kept = {name: value for name, value in merged.items() if value is not None}
        return self._replace(flags=kept)


def as_flags(flags: Mapping[str, Any]) -> str:
    """Quoted for a shell."""

    def flag(name: str, value: Any) -> str:
        value = ",".join(map(str, value)) if isinstance(value, list | tuple) else value
        return f"--{name}" if value is True else f"--{name}={shlex.quote(str(value))}"

    return " ".join(flag(name, value) for name, value in flags.items() if value is not None)
