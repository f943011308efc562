"""Finds and reads the train, dev and test examples that a command's flags name."""

import dataclasses
import os
import re
from collections.abc import Sequence

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.readers import glue, labels
from bert_tf.readers.example import Example
from bert_tf.readers.options import DevOptions, TableOptions
from bert_tf.readers.sources import Content, Source, open_source
from bert_tf.readers.spool import spooled
from bert_tf.readers.texts import read_examples

_NAMES = {"train": "train(ing)?", "dev": "dev|val(id|idation)?|eval", "test": "test"}
# The data folder may be the output folder too.
_OUTPUTS = (".tf_record", "_results.tsv", "_results.txt", "_scores.txt", ".old.tsv", ".old.txt")


def find_split(split: str, files: DevOptions) -> str | Source | None:
    """The path or the source of "train", "dev" or "test", if there is one."""
    named = getattr(files, f"{split}_file")
    if named or not files.data_dir:
        return named
    if files.task_name:
        name = getattr(glue.task_named(files.task_name), split).file
        path = os.path.join(files.data_dir, name.format(language=files.xnli_language))
        return path if storage.exists(path) else None
    names = storage.names_in(files.data_dir)
    for pattern in (rf"({_NAMES[split]})(\.\w+)*", rf"({_NAMES[split]})[_-].*"):
        found = [name for name in names if re.fullmatch(pattern, name.lower())]
        found = [name for name in found if not name.endswith(_OUTPUTS)]
        found = [name for name in found if not _holds_events(os.path.join(files.data_dir, name))]
        if len(found) > 1:
            raise UserError(
                f"{files.data_dir} has both {found[0]} and {found[1]}. Choose with --{split}_file."
            )
        if found:
            return os.path.join(files.data_dir, found[0])
    folders = sum(storage.is_folder(os.path.join(files.data_dir, name)) for name in names)
    return files.data_dir if split == "train" and folders > 1 else None  # A folder per class.


def _holds_events(path: str) -> bool:
    """A run's `eval` folder is TensorBoard's, and holds no dev rows."""
    return any(name.startswith("events.out.") for name in storage.names_in(path))


def require_split(split: str, files: DevOptions) -> str | Source:
    path = find_split(split, files)
    if path:
        return path
    expected = f"{split}.*"
    if files.task_name:
        expected = getattr(glue.task_named(files.task_name), split).file
    raise UserError(
        f"There are no {split} examples. Give --{split}_file, or put "
        f"{expected.format(language=files.xnli_language)} in {files.data_dir or '--data_dir'}."
    )


def read_split(
    split: str, files: DevOptions, table: TableOptions, several: bool = False
) -> Sequence[Example]:
    """A test file's labels are read if it has any. `several` is --label_type=multi."""
    path = require_split(split, files)
    if files.task_name:
        layout = getattr(glue.task_named(files.task_name), split)
        source = open_source(path, only_lf=True)
        if source.content is not Content.LINE:
            raise UserError(f"--task_name is for GLUE's own files, and {path} is none. Drop it.")
        rows = glue.parse(source.rows(table.encoding), source.name, layout, files.xnli_language)
        if split != "test":
            rows = labels.skipping(rows, table.skip_labels)
        elif table.keep_columns:
            raise UserError("--keep_columns does not go with --task_name. Drop one of them.")
    else:
        rows = read_examples(path, table, None if split == "test" else True, several=several)
    examples = spooled(rows)
    if not examples:
        hint = " and --xnli_language" if "xnli" in (files.task_name or "").lower() else ""
        raise UserError(f"{path} has no examples. Check the file{hint}.")
    if split == "test" and not is_labelled(examples):
        return without_labels(examples)
    return examples


def labelled_rows(examples: Sequence[Example]) -> list[int]:
    """The numbers of the rows that can be scored; none if no row has a label, tag or answer.

    Beside rows that have labels, an empty one counts, since it may mean that no label applies.
    """
    if any(labels.parts_of(example, None) for example in examples if example.label is not None):
        return [number for number, example in enumerate(examples) if example.label is not None]
    if any(span.label for example in examples for span in example.spans or ()):
        return [number for number, example in enumerate(examples) if example.spans is not None]
    return []


def is_labelled(examples: Sequence[Example]) -> bool:
    return bool(labelled_rows(examples))


def without_labels(examples: Sequence[Example]) -> Sequence[Example]:
    if all(example.label is None for example in examples):
        return examples
    return spooled(dataclasses.replace(example, label=None) for example in examples)
