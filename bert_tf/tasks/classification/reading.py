"""Reads a classifier's rows, and decides its labels and other settings."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers import glue
from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example, LabelSet
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import read_split, without_labels
from bert_tf.tasks.classification.label_types import LABEL_TYPES, Classes
from bert_tf.tasks.classification.prompt import PAIR, Prompt, label_words, word_for_each
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.reading import Reading, choose_length, head_dropout_of, in_stored_order
from bert_tf.tasks.recorded import FeatureRecord
from bert_tf.tasks.scoring import CALIBRATED
from bert_tf.tasks.settings import Given
from bert_tf.tasks.task import Examples
from bert_tf.text.tokenizer import Tokenizer

T = TypeVar("T", bound=Classification)

# Training decides these anew, whatever the starting model has stored.
_FROM_THE_DATA = ("labels", "label_type", "label_separator", "metric", "prompt", *CALIBRATED)


class ClassificationReading(Reading[T]):
    head_bias = "output_bias"

    def read(
        self, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        examples = read_split(split, files, table, several=given.get("label_type") == "multi")
        words = label_words(given.get("label_words", ()))
        has_other_labels = given.get("labels") or files.train_file or files.dev_file
        if split == "test" and words and not has_other_labels:
            labels = (str(example.label) for example in examples)
            if words.keys().isdisjoint(labels):  # They would rename a prompt's answers.
                examples = without_labels(examples)
        return {split: examples}

    def from_records(
        self, split: str, records: Iterator[FeatureRecord], settings: Given
    ) -> tuple[Examples, Given]:
        """Unless the labels have names, they are their numbers. Test records have none."""
        public = glue.task_named(settings["task_name"]).labels if "task_name" in settings else ()
        names = settings.get("labels") or public
        rows = list(records)
        has_pairs = any(row.pair for row in rows)
        examples = [
            Example(
                row.text,
                row.pair if has_pairs else None,
                None if split == "test" else _recorded_label(row, names),
                row.file,
                row.number,
            )
            for row in rows
        ]
        return examples, {"max_seq_length": rows[0].width}

    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> T:
        stored = self.stored(weights)
        values = self._stated_settings(weights, given, train, unseen)
        if train:
            values |= _label_settings(train, values, given.get("scale_labels"))
        values["labels"] = tuple(_labels(weights, given, values, stored, train, unseen))
        if values.get("none_label"):
            values["none_label"] = _none_label(values)
        task = self.task_type.of(values)
        _refuse_idle_flags(task, given)
        if task.none_label and not (train or task.scope):
            raise UserError(
                f"{weights.origin} cannot tell which texts belong to no class. Train it with "
                "--none_label; or to leave such rows out, give --skip_labels."
            )
        if train:
            logging.info("%s", f"{train[0].file}: {len(train):,} rows. {_summary(task, train)}")
        if given.get("prompt"):
            task = _with_prompt(task, given, weights.require_tokenizer())

        length = choose_length(
            weights,
            given.get("max_seq_length"),
            stored.get("max_seq_length"),
            train,
            reserved=len(task.prompt or ()),
        )
        task = dataclasses.replace(task, max_seq_length=length)
        if task.room < 5:
            raise UserError(f"The prompt leaves no room in {length} tokens. Shorten it.")
        if task.takes_pairs and not weights.config.takes_pairs:
            raise UserError(
                f"{weights.origin} has type_vocab_size 1, so it cannot take pairs of texts."
            )
        return task

    def _stated_settings(
        self, weights: SavedWeights, given: Given, train: Examples, unseen: Examples
    ) -> dict[str, Any]:
        """Those of the model, of a public task and of the flags. Each overrules the one before."""
        has_pairs = unseen[0].pair is not None if unseen else None
        values = {"takes_pairs": given.get("takes_pairs", has_pairs), "labels": ()}
        values |= head_dropout_of(weights) | self.stored(weights)
        if train:
            values = {name: value for name, value in values.items() if name not in _FROM_THE_DATA}
            values["takes_pairs"] = train[0].pair is not None
        if given.get("task_name"):
            public = glue.task_named(given["task_name"])
            values["labels"] = public.labels
            values["metric"] = public.metric
            values["label_type"] = "single" if public.labels else "regression"
            values["takes_pairs"] = public.train.pair is not None
        own = self.task_type.own(given)
        return values | {name: own[name] for name in own.keys() - {"takes_pairs", "prompt"}}

    def has_head_in(self, weights: SavedWeights, given: Given) -> bool:
        return "prompt" in given or super().has_head_in(weights, given)

    def head_mismatch(self, task: T, weights: SavedWeights) -> str | None:
        stored = self.stored(weights)
        if task.prompt:
            if "cls/predictions/output_bias" not in weights.tensors:
                raise UserError(
                    f"{weights.origin} has no masked-word head for --prompt. Use a release."
                )
            return None
        if stored.get("prompt") or not self.has_head_in(weights, {}):
            return "has no classifier head"
        if stored.get("label_type", task.label_type) != task.label_type:
            return f"has label_type {stored['label_type']}, not {task.label_type}"
        if stored.get("pooling", "cls") != task.pooling:
            return f"has pooling {stored.get('pooling', 'cls')}, not {task.pooling}"
        if list(stored.get("label_scale", ())) != list(task.label_scale or ()):
            return "has its labels on another scale"
        biases = ("output_bias", "head/level_0/output_bias")
        outputs = next((len(weights.tensors[n]) for n in biases if n in weights.tensors), 1)
        if not stored.get("labels") and [outputs] != task.head_labelling.sizes:
            return f"has a head with {outputs} outputs, not {sum(task.head_labelling.sizes)}"
        return super().head_mismatch(task, weights)

    def shared_labels(self, task: T, weights: SavedWeights) -> dict[int, int]:
        """Only a plain head has one row for each label."""
        is_plain = type(task) is Classification and task.label_type != "hierarchical"
        return super().shared_labels(task, weights) if is_plain else {}

    def of_teacher(self, task: T, teacher: SavedWeights, student: Tokenizer) -> T:
        """A teacher reads in its own way, and scores whole texts."""
        given: dict[str, Any] = {"label_type": task.label_type, "takes_pairs": task.takes_pairs}
        if task.labels:
            given["labels"] = task.labels
        teachers_task = self.resolve(teacher, given)
        teachers_task.check_pairs("The training file", bool(task.takes_pairs))
        return teachers_task


def _recorded_label(record: FeatureRecord, names: Sequence[str]) -> str | LabelSet:
    def named(number: int) -> str:
        if names and not 0 <= number < len(names):
            raise UserError(
                f"{record.file}: record {record.number} has the label id {number}, but there are "
                f"{len(names)} labels. List them all in --labels."
            )
        return names[number] if names else str(number)

    values = record.feature("label_ids")
    if len(values) > 1:
        return LabelSet(named(number) for number, mark in enumerate(values) if mark)
    return named(values[0]) if isinstance(values[0], int) else str(values[0])


def _label_settings(
    train: Examples, values: Mapping[str, Any], scales: bool | None
) -> dict[str, Any]:
    """What the training rows show of their labels, where no flag has said it."""
    found: dict[str, Any] = {"label_scale": None}
    label_type = values.get("label_type")
    if not label_type and label_names.have_several(train):
        logging.info("%s: some rows have several labels, so label_type is multi.", train[0].file)
        found["label_type"] = "multi"
    if label_type == "hierarchical" and "label_separator" not in values:
        found["label_separator"] = label_names.path_separator(train)
    if scales and label_type != "regression":
        raise UserError("--scale_labels is for --label_type=regression. Drop it, or add that.")
    if scales:
        found["label_scale"] = label_names.mean_and_deviation(train)
    elif scales is None and label_type == "regression":  # A trained head keeps its scale.
        found["label_scale"] = values.get("label_scale")
    return found


def _labels(
    weights: SavedWeights,
    given: Given,
    values: Mapping[str, Any],
    stored: Mapping[str, Any],
    train: Examples,
    unseen: Examples,
) -> Sequence[str]:
    if values.get("label_type") == "regression":
        return ()
    if values.get("labels"):
        return values["labels"]
    words = label_words(given.get("label_words", ()))
    labels = _labels_in(train, values, stored) if train else list(words)
    if given.get("prompt"):
        seen = {str(example.label) for example in unseen if example.label is not None}
        if seen and seen.isdisjoint(words):  # An untrained prompt has no order to keep.
            labels = label_names.find_labels(unseen)
    if not labels:
        raise UserError(
            f"{weights.origin} does not store its label names. Give --task_name, or "
            "--labels in the order that it was trained with."
        )
    return labels


def _labels_in(
    train: Examples, values: Mapping[str, Any], stored: Mapping[str, Any]
) -> Sequence[str]:
    """Those of the data. A model that has exactly these keeps their order, and so its head."""
    label_type = values.get("label_type", "single")
    separator = values.get("label_separator", ",")
    width = label_names.vector_width(train, separator if label_type == "multi" else None)
    if width and label_type != "hierarchical":
        names = stored.get("labels", ())
        if len(names) != width:
            names = list(map(str, range(width)))
        logging.warning(
            "%s: each label marks %d classes by position, which are named %.60s. Give their names "
            "in --labels.",
            train[0].file,
            width,
            ", ".join(names),
        )
        return names
    classes = LABEL_TYPES[label_type]((), separator)
    assert isinstance(classes, Classes)
    rows = classes.each_class(train) or train
    if stored.get("labels") and {str(row.label) for row in rows} == set(stored["labels"]):
        return stored["labels"]
    found = label_names.find_labels(
        rows, may_be_several="label_type" not in values, none_label=values.get("none_label")
    )
    return in_stored_order(found, stored)


def _none_label(values: Mapping[str, Any]) -> str:
    if values.get("label_type") in ("multi", "regression"):
        raise UserError(
            f"--none_label is for rows with one class, and label_type is {values['label_type']}. "
            "Drop it. Where rows may have several labels, leave those of such a row empty."
        )
    return label_names.spelled_as(values["labels"], values["none_label"].strip())


def _refuse_idle_flags(task: Classification, given: Given) -> None:
    if "window_merge" in given and task.truncation != "sliding":
        raise UserError("--window_merge is for --truncation=sliding. Add that, or drop it.")
    if given.get("label_separator", ",") != "," and task.label_type in ("single", "regression"):
        raise UserError(
            "--label_separator is for --label_type=multi or hierarchical. Add that, or drop it."
        )


def _summary(task: Classification, examples: Examples) -> str:
    if not task.has_classes:
        values = task.labelling.targets(examples)
        return f"Labels from {values.min():g} to {values.max():g}, with mean {values.mean():g}."
    counts = collections.Counter(task.classes.class_ids(examples).tolist())
    named = {name: counts[number] for number, name in enumerate(task.labelling.labels)}
    return f"Labels: {label_names.counted(named)}"


def _with_prompt(task: T, given: Given, tokenizer: Tokenizer) -> T:
    template = given["prompt"]
    words = word_for_each(task.labels, label_words(given.get("label_words", ())))
    has_pair = PAIR in template
    if task.label_type != "single":
        raise UserError("--prompt chooses one label, and this task has another label_type.")
    if task.takes_pairs not in (None, has_pair):
        raise UserError(f"--prompt must hold {PAIR} if, and only if, the texts come in pairs.")
    prompt = Prompt.of(template, words, tokenizer)
    uncalibrated: dict[str, Any] = dict.fromkeys(CALIBRATED)
    return dataclasses.replace(
        task, prompt=prompt, pooling="cls", takes_pairs=has_pair, **uncalibrated
    )
