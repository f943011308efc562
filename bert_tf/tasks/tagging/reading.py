"""Reads a tagger's sentences, and decides its tags and other settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from absl import logging

from bert_tf.checkpoints.saved_weights import SavedWeights
from bert_tf.errors import UserError
from bert_tf.readers import tagged, tags
from bert_tf.readers.labels import find_labels
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import require_split
from bert_tf.tasks.reading import Reading, choose_length, head_dropout_of, in_stored_order
from bert_tf.tasks.settings import Given
from bert_tf.tasks.tagging import joined_words, special_tags
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.tasks.task import Examples
from bert_tf.text.tokenizer import Tokenizer


class TaggingReading(Reading[Tagging]):
    unread_options = frozenset({"pair_column", "number_columns"})

    def read(
        self, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        path = require_split(split, files)
        labelled = None if split == "test" else True
        return {split: tagged.read(path, table, labelled, given.get("labels"))}

    def resolve(
        self, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Tagging:
        stored = self.stored(weights)
        values = head_dropout_of(weights) | stored | Tagging.own(given)
        values["labels"] = _labels(weights, given, stored, train)
        values["fillers"] = special_tags.among(values["labels"])
        if train:
            tokenizer = weights.require_tokenizer()
            if stored.get("splits_words") or joined_words.are_usual(train, tokenizer):
                values["splits_words"] = True
                joined_words.warn_of_shared_tokens(train, tokenizer)
        values["max_seq_length"] = choose_length(
            weights, given.get("max_seq_length"), stored.get("max_seq_length"), train
        )
        task = Tagging.of(values)
        if train and self.head_mismatch(task, weights):  # Only a fork's head has an activation.
            return dataclasses.replace(task, head_activation="linear")
        return task

    def has_head_in(self, weights: SavedWeights, given: Given) -> bool:
        """A fork's tagger has the names of the classifier, so its labels may be all that tells."""
        if weights.metadata.task:
            return super().has_head_in(weights, given)
        return bool(_classes_in(weights)) and special_tags.are_tags(given.get("labels") or ())

    def head_mismatch(self, task: Tagging, weights: SavedWeights) -> str | None:
        if not self.has_head_in(weights, {"labels": task.labels}):
            return "has no tagger head"
        stored = self.stored(weights)
        if stored.get("crf", False) != task.crf:
            return "has no CRF" if task.crf else "has a CRF"
        if stored.get("labels") and stored["labels"][0] != "LABEL_0":  # transformers' placeholder.
            return super().head_mismatch(task, weights)
        classes = _classes_in(weights)
        if classes != len(task.labels):
            return (
                f"has a head with {classes} classes, not {len(task.labels)} (if its labels were "
                f"numbered from 1, put {special_tags.PADDING} first in --labels)"
            )
        return None

    def of_teacher(self, task: Tagging, teacher: SavedWeights, student: Tokenizer) -> Tagging:
        if task.crf or self.stored(teacher).get("crf"):
            raise UserError(
                "--teacher compares each token's logits, which are not a CRF's answers. Drop "
                "--teacher, or use a teacher and a student without --crf."
            )
        return super().of_teacher(task, teacher, student)


def _labels(
    weights: SavedWeights, given: Given, stored: Mapping[str, Any], train: Examples
) -> Sequence[str]:
    labels = given.get("labels") or stored.get("labels", ())
    if list(labels) != list(stored.get("labels", ())):
        labels = tags.prefixed(labels)
    if train and not given.get("labels"):
        words = [
            dataclasses.replace(example, label=span.label)
            for example in train
            for span in example.spans or ()
        ]
        found = find_labels(words, are_classes=False)
        labels = in_stored_order(sorted({*found, *map(tags.inside, found)}), stored)
    if not labels:
        raise UserError(
            f"{weights.origin} does not store its tags. Give --labels in the order that it was "
            "trained with, with any X, [CLS] and [SEP]: a list, or a text file of one a line."
        )
    if _classes_in(weights) == len(labels) + 1 and special_tags.lacks_padding(labels):
        logging.info("The head has one class more than --labels: class 0 is taken as padding.")
        return [special_tags.PADDING, *labels]
    return labels


def _classes_in(weights: SavedWeights) -> int:
    stored = (name for name in ("output_bias", "head/output_bias") if name in weights.tensors)
    return sum(weights.tensors[name].size for name in stored)
