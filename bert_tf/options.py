"""Frozen, self-checking groups of options. A field is also the flag of the same name."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, dataclass_transform

from bert_tf.errors import UserError

Path = str | os.PathLike[str]


def option(
    default: Any,
    help: str,
    *,
    choices: Sequence[str] = (),
    minimum: float = -math.inf,
    maximum: float = math.inf,
    required: bool = False,
    exists: bool = False,
    same_model: bool = False,
    positional: bool = False,
    check: Callable[[Any], object] = bool,
) -> Any:
    """Declares a field. `exists` marks a path that commands look for; `check` refuses a value.

    `same_model` marks a training option that may change when a run resumes: it leaves the model as
    it would be, or the run checks it in another way. A `positional` list also takes the words
    that are not flags.
    """
    rules = {"choices": choices, "range": (minimum, maximum), "required": required, "check": check}
    marks = {"exists": exists, "same_model": same_model, "positional": positional}
    return dataclasses.field(default=default, metadata={"help": help, **marks, **rules})


@dataclass_transform(frozen_default=True)
@dataclasses.dataclass(frozen=True)
class Options:
    """A group of options, as a frozen dataclass. Its docstring is its heading in `--help`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value, choices = getattr(self, field.name), field.metadata["choices"]
            low, high = field.metadata["range"]
            if field.metadata["required"] and not value:
                raise UserError(f"--{field.name} is required. {field.metadata['help']}")
            if choices and value is not None and value not in choices:
                raise UserError(f"--{field.name}={value} is not one of {', '.join(choices)}.")
            if isinstance(value, int | float) and not low <= value <= high:
                bounds = f"at least {low}" if high == math.inf else f"between {low} and {high}"
                raise UserError(f"--{field.name}={value} must be {bounds}.")
            if value:
                field.metadata["check"](value)

    def non_default(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        fields = dataclasses.fields(self)
        return {f.name: getattr(self, f.name) for f in fields if getattr(self, f.name) != f.default}

    def resume_keys(self) -> dict[str, Any]:
        """Those of the given options that a run must keep when it resumes."""
        fields = self.__dataclass_fields__
        return {n: v for n, v in self.non_default().items() if not fields[n].metadata["same_model"]}

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """Builds the group from those of `values` that belong to it."""
        names = [field.name for field in dataclasses.fields(cls)]
        return cls(**{name: values[name] for name in names if name in values})


def as_flags(options: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """The keyword arguments of a function of the Python API, as the values of flags."""
    for name in ("labels", "label_words", "student_layers"):
        if isinstance(options.get(name), str):
            raise UserError(f"{name} must be a list, not a string.")
    if options.get("tpu_dry_run"):
        raise UserError("A dry run gives no model. Add --tpu_dry_run to a command instead.")
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in {**options, **named}.items()
    }


def refuse_unknown(values: Mapping[str, Any], groups: Sequence[type[Options]]) -> None:
    known = {field.name for group in groups for field in dataclasses.fields(group)}
    unknown = values.keys() - known
    if unknown:
        raise UserError(f"Unknown option {min(unknown)}. Options have the names of the flags.")
