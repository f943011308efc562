"""`bert_tf.json`: all that a stored model says of itself beyond its config and its weights.

Each file gets the lowest format version that describes it, so an older bert-tf refuses only the
models that it would compute wrongly. A dataclass field that changes a model's answers declares
the version that brought it, as `field(default=..., metadata={"since": 2})`. While such a field has
its default it is not written, and does not raise the version.
"""

import dataclasses
import json
import os
import typing
from collections.abc import Mapping
from typing import Any, Self

from bert_tf import storage
from bert_tf.errors import UserError

METADATA = "bert_tf.json"
FORMAT_VERSION = 3  # The highest that this bert-tf reads.
UNSUPPORTED = "unsupported"  # In place of the name of a task that we would compute wrongly.


def stored_fields(value: Any) -> tuple[dict[str, Any], int]:
    """A dataclass as its JSON gives it back, and the format version that it needs."""
    values = dataclasses.asdict(value)
    version = 1
    for field in dataclasses.fields(value):
        if "since" in field.metadata and getattr(value, field.name) == field.default:
            del values[field.name]
        else:
            version = max(version, field.metadata.get("since", 1))
    return json.loads(json.dumps(values)), version


@dataclasses.dataclass(frozen=True)
class TaskRecord:
    """What the head was trained for. `settings` are the fields of the task of this name."""

    name: str
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    format_version: int = dataclasses.field(default=1, compare=False)

    @classmethod
    def unsupported(cls, reason: str, **settings: Any) -> Self:
        return cls(UNSUPPORTED, settings | {"reason": reason}, 2)

    @property
    def refusal(self) -> str | None:
        """Why the model's own answers cannot be given."""
        return self.settings["reason"] if self.name == UNSUPPORTED else None


@dataclasses.dataclass(frozen=True)
class RunRecord:
    """What a run must agree with to resume. Data and weights are recorded by fingerprint."""

    initial_weights: str | None = None
    data: str | None = None
    columns: dict | None = None  # The flags that the data was read with.
    best_metric: str | None = None
    tuned_on: str | None = None  # The data that chose the thresholds.
    options: dict | None = None  # Every other flag that decides the weights.
    stream: dict | None = None  # Pre-training's place in its records.
    keeps: dict | None = None  # Which checkpoints stay: see `Keeping` in tf1/bundle.py.
    learned: dict | None = dataclasses.field(default=None, repr=False)  # See learned_rows.py.


@dataclasses.dataclass(frozen=True)
class Metadata:
    """A model from elsewhere gets as much of this as its own files show."""

    task: TaskRecord | None = None
    run: RunRecord | None = None
    do_lower_case: bool | None = None
    # How the tokenizer differs from Google's: see tokenizers/stored_tokenizers.py.
    tokenizer: dict | None = dataclasses.field(default=None, metadata={"since": 2})
    has_pooler: bool | None = None
    model_name: str | None = None  # Of an export, in a server's URLs.
    quantize: str | None = None
    provenance: dict | None = None  # What it was made from: see fine_tuning/provenance.py.

    @property
    def columns(self) -> dict[str, Any] | None:
        return self.run.columns if self.run else None

    def settings_of(self, task_name: str) -> dict[str, Any]:
        """What is stored for this task: nothing, if the model was trained for another."""
        settings = self.task.settings if self.task and self.task.name == task_name else {}
        return {name: value for name, value in settings.items() if value is not None}

    def as_encoder(self) -> Self:
        """The metadata for computing vectors, which works even if we cannot read the head."""
        task = self.task
        if not (task and task.refusal and "pooling" in task.settings):
            return self
        settings = {name: value for name, value in task.settings.items() if name != "reason"}
        return dataclasses.replace(self, task=TaskRecord("embedding", settings))

    @classmethod
    def read(cls, folder: str) -> Self | None:
        path = os.path.join(folder, METADATA)
        if not storage.exists(path):
            return None
        values = storage.read_json(path)
        version = values.get("format_version")
        if version not in range(1, FORMAT_VERSION + 1):
            raise UserError(
                f"{path} has format version {version}, and this bert-tf reads versions up to "
                f"{FORMAT_VERSION}. Upgrade bert-tf."
            )
        task = values.get("task")
        if isinstance(task, dict):
            task = {"name": task.pop("name", None), "settings": task, "format_version": version}
            values["task"] = _validated(TaskRecord, task, path)
        if isinstance(values.get("run"), dict):
            values["run"] = _validated(RunRecord, values["run"], path)
        return _validated(cls, values, path)

    def write(self, folder: str, *parts: Any) -> None:
        """`parts` are the model's other dataclasses, which may need a higher version."""
        version = max(stored_fields(part)[1] for part in (self, *parts))
        fields, _ = stored_fields(self)
        values = {name: value for name, value in fields.items() if value is not None}
        if self.task:
            values["task"] = {"name": self.task.name, **self.task.settings}
            version = max(version, self.task.format_version)
        text = json.dumps({"format_version": version, **values}, indent=2, ensure_ascii=False)
        storage.write_text(os.path.join(folder, METADATA), text + "\n")


def _validated(record: Any, values: Mapping[str, Any], path: str) -> Any:
    """The dataclass `record`, made of the values that are its fields. Checks their types."""
    known = {}
    for field in dataclasses.fields(record):
        if field.name not in values:
            continue
        value = values[field.name]
        expected: Any = dict if typing.get_origin(field.type) is Mapping else field.type
        if not isinstance(value, expected):
            raise UserError(f"{path}: {field.name} cannot be {value!r:.60}. Copy the file again.")
        known[field.name] = value
    return record(**known)
