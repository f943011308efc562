"""Reads examples with a fork's own `DataProcessor`.

Its script is TensorFlow 1 code whose flags clash with ours, so it runs in a child process.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from absl import logging

from bert_tf.errors import UserError
from bert_tf.options import Options, option
from bert_tf.readers import tagged
from bert_tf.readers.column_names import PROCESSOR_LABEL, PROCESSOR_PAIR, PROCESSOR_TEXT
from bert_tf.readers.example import Example
from bert_tf.readers.options import TableOptions
from bert_tf.readers.sources import Content, Source
from bert_tf.readers.spool import spooled

_HOST = Path(__file__).parents[1] / "commands" / "processor_host.py"

# Makes a task's examples from the processor's labels and rows, whose fields may be of any type.
Converter = Callable[[Iterable[Example], Sequence[str]], Sequence[Example]]


class ProcessorOptions(Options):
    """A fork's own reader"""

    processor: str | None = option(
        None,
        "SCRIPT.py:CLASS, a DataProcessor that gives the labels and reads --data_dir; or SCRIPT.py "
        "alone, for the one that it lists under --task_name. This runs the script. Its own flags "
        "may follow: 'SCRIPT.py:CLASS --name=value'.",
    )


def with_own_task(typed: Mapping[str, Any]) -> Mapping[str, Any]:
    """Beside --processor, --task_name is a flag of the script, and names none of our tasks."""
    if not (typed.get("processor") and typed.get("task_name")):
        return typed
    values = dict(typed)
    values["processor"] = f"{typed['processor']} --task_name={shlex.quote(values.pop('task_name'))}"
    return values


class Processor(NamedTuple):
    script: str
    name: str
    own_flags: dict[str, str]
    is_task: bool  # Whether the name is a key of the script's table of processors, or a class.

    @classmethod
    def parse(cls, flag: str) -> "Processor":
        """From `script.py:Class`, which the script's own `--name=value` flags may follow."""
        found = re.fullmatch(r"(.+?\.py)(?::(\w+))?((?:\s+--\w+=.*)?)", flag.strip())
        try:
            flags = dict(word[2:].split("=", 1) for word in shlex.split(found[3] if found else ""))
        except ValueError:
            found = None
        if not found or not (found[2] or flags.get("task_name")):
            raise UserError(
                f"--processor={flag} must be SCRIPT.py:CLASS, as in run_classifier.py:MyProcessor; "
                "or SCRIPT.py with a --task_name. The script's own flags may follow it, each as "
                "--name=value."
            )
        if not os.path.isfile(found[1]):
            raise UserError(f"--processor: {found[1]}: no such file. Check the path.")
        return cls(found[1], found[2] or flags["task_name"], flags, not found[2])


class Processed(NamedTuple):
    labels: list[str]  # Empty if it gives none, or gives them in no order.
    rows: dict[str, Sequence[Example]]


def read(
    processor: Processor,
    flags: Mapping[str, Any],
    splits: Sequence[str],
    convert: Converter,
    optional: Sequence[str] = (),
) -> Processed:
    """`flags` are ours, for the script to see. An `optional` split that fails is left out."""
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        folder = Path(scratch)
        _run(processor, flags, splits, folder)
        labels = _labels(processor, folder)
        rows = {}
        for split in splits:
            error = folder / f"{split}.error"
            path = folder / f"{split}.jsonl"
            if error.exists():
                if split not in optional:
                    raise _failure(processor, error)
                logging.warning("Going on without %s examples: %s", split, error.read_text("utf-8"))
            elif path.stat().st_size:
                rows[split] = convert(_rows(path, processor, split), labels)
            elif split not in optional:
                raise UserError(f"{processor.name} gave no {split} examples. Check --data_dir.")
    return Processed(labels, rows)


def _labels(processor: Processor, folder: Path) -> list[str]:
    error = folder / "labels.error"
    if error.exists():
        raise _failure(processor, error)
    listed = json.loads((folder / "labels.json").read_text())
    labels = [str(label).strip() for label in listed if label is not None]
    for label in labels:
        if labels.count(label) > 1:
            raise UserError(f"{processor.name}.get_labels gives {label!r} twice. Remove one.")
    return labels


def _run(
    processor: Processor, flags: Mapping[str, Any], splits: Sequence[str], folder: Path
) -> None:
    (folder / "output").mkdir()  # What the script writes must not land among our checkpoints.
    given = {name: value for name, value in flags.items() if value is not None}
    request = processor._asdict() | {
        "script": os.path.abspath(processor.script),
        "flags": given | {"output_dir": str(folder / "output")},
        "splits": splits,
        "fields": [*PROCESSOR_TEXT, *PROCESSOR_PAIR, *PROCESSOR_LABEL],
    }
    (folder / "request.json").write_text(json.dumps(request))
    logging.info("Reading examples with %s, from %s.", processor.name, processor.script)
    command = [sys.executable, "-B", "-P", str(_HOST), str(folder)]
    # A fixed hash seed, so that labels which came through a set have one order in every run.
    environment = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONHASHSEED": "0", **os.environ}
    environment |= {"CUDA_VISIBLE_DEVICES": "", "TPU_LOAD_LIBRARY": "0"}
    with open(folder / "printed", "wb") as printed:
        status = subprocess.call(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=printed, stderr=printed
        )
    if status or not any(folder.glob("labels.*")):
        last = (folder / "printed").read_bytes()[-500:].decode(errors="replace")
        raise UserError(
            f"{processor.script} stopped with status {status}. It last printed:\n{last}"
        )


def _failure(processor: Processor, error: Path) -> UserError:
    return UserError(
        f"{error.read_text('utf-8')}\nThat stopped {processor.name}. Correct the script or "
        "--data_dir, or install what the script imports."
    )


def _rows(path: Path, processor: Processor, split: str) -> Iterator[Example]:
    """A test example's label is dropped, since Google's BERT code makes processors invent one."""

    def records() -> Iterator[dict[str, Any]]:
        with open(path) as file:
            yield from map(json.loads, file)

    def field(record: dict[str, Any], names: Sequence[str]) -> Any:
        return next((record[name] for name in names if record.get(name) is not None), None)

    has_pairs = any(field(record, PROCESSOR_PAIR) for record in records())
    name = f"{processor.name}.get_{split}_examples"
    for number, record in enumerate(records(), 1):
        pair = (field(record, PROCESSOR_PAIR) or "") if has_pairs else None
        label = None if split == "test" else field(record, PROCESSOR_LABEL)
        yield Example(field(record, PROCESSOR_TEXT), pair, label, name, number)


def as_texts(rows: Iterable[Example], labels: Sequence[str]) -> Sequence[Example]:
    return spooled(_as_text(row) for row in rows)


def as_sentences(rows: Iterable[Example], labels: Sequence[str]) -> Sequence[Example]:
    """Words and their tags, each as a list or divided by spaces."""
    records: list[tuple[int, Any]] = []
    for row in rows:
        words = _as_list(row.text)
        tags = _as_list(row.label)
        if tags is not None and not (isinstance(tags, list) and len(words or ()) == len(tags)):
            raise UserError(
                f"{row.where}: the words {words!r:.60} and the tags {tags!r:.60} differ in "
                "number. Make the processor give one tag for each word."
            )
        if words:
            records.append((int(row.line), {"tokens": words, "tags": tags}))
    source = Source(row.file, Content.RECORD, lambda _: iter(records))
    return tagged.read(source, TableOptions(), row.label is not None, labels)


def _as_list(value: Any) -> Any:
    """Only an ASCII space divides words: an ideographic one may be a word."""
    if isinstance(value, str):
        return re.findall("[^ ]+", value)
    return list(map(str, value)) if isinstance(value, list) else value


def _as_text(example: Example) -> Example:
    if not isinstance(example.text, str) or not isinstance(example.pair, str | None):
        raise UserError(
            f"{example.where}: text_a is {example.text!r:.40} and text_b is {example.pair!r:.40}. "
            "Make the processor give strings. For tagged words, use run_tagger."
        )
    label: Any = example.label
    if isinstance(label, list):
        label = list(map(str, label))
    elif label is not None:
        label = str(label).strip()
    return Example(example.text, example.pair, label, example.file, example.line)
