"""Works out a task's labels and options from the flags, the data and the stored model."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from absl import logging

from bert_tf.data import glue, labels, tags
from bert_tf.data.example import Example
from bert_tf.errors import UserError
from bert_tf.inference.loading import check_length
from bert_tf.model.folder import Source
from bert_tf.tasks import encoding
from bert_tf.tasks.answering import Answering
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.options import ClassifierOptions, LabelOptions, SquadOptions
from bert_tf.tasks.prompt import PAIR, Prompt
from bert_tf.tasks.stored import rebuild
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import Reader
from bert_tf.workflows import stored_head
from bert_tf.workflows.stored_head import stored_options

_FROM_THE_DATA = ("labels", "label_type", "label_separator", "metric", "thresholds", "prompt")


def classification(
    source: Source,
    options: ClassifierOptions,
    task_name: str | None = None,
    train: Sequence[Example] = (),
    takes_pairs: bool | None = None,
    dev: Sequence[Example] = (),
) -> Classification:
    """Flags come first, then the public task or the training data, then what the model stores."""
    if not train and not options.prompt:
        stored_head.require(source, Classification.name)
    stored = stored_options(source, Classification.name)
    values = {"takes_pairs": takes_pairs, "labels": (), **stored}
    if train:
        values = {name: value for name, value in values.items() if name not in _FROM_THE_DATA}
        values["takes_pairs"] = train[0].pair is not None
    if task_name:
        public = glue.task_named(task_name)
        values |= {"labels": public.labels, "metric": public.metric}
        values |= {"label_type": "single" if public.labels else "regression"}
        values["takes_pairs"] = public.train.pair is not None
    values |= options.given()
    words = _label_words(values.pop("label_words", None) or ())

    if values.get("label_type") == "hierarchical" and train and "label_separator" not in values:
        values["label_separator"] = labels.path_separator(train)
    if values.get("label_type") == "regression":
        values["labels"] = ()
    elif not values.get("labels"):
        values["labels"] = _in_stored_order(_labels(train, values), stored) if train else words
        if options.prompt and dev and not train and not {e.label for e in dev} & words.keys():
            values["labels"] = labels.find_labels(dev)  # An untrained prompt has no order to keep.
        if not values["labels"]:
            raise UserError(
                f"{source.origin} does not store its label names. Give --task_name, or --labels in "
                "the order that it was trained with."
            )
    values["labels"] = tuple(values["labels"])
    if options.prompt:
        values |= _prompted(source, options.prompt, words, values)
    elif values.get("prompt"):
        values["prompt"] = Prompt(**values["prompt"])

    values["max_seq_length"] = _length(source, values, stored, train)
    task = Classification(**values)
    if task.room < 5:
        raise UserError(f"The prompt leaves no room in {task.max_seq_length} pieces. Shorten it.")
    if task.takes_pairs and source.config.type_vocab_size < 2:
        raise UserError(f"{source.origin} has type_vocab_size 1, so it cannot take pairs of texts.")
    return task if train else stored_head.checked(source, task)


def tagging(source: Source, options: LabelOptions, train: Sequence[Example] = ()) -> Tagging:
    if not train:
        stored_head.require(source, Tagging.name)
    stored = stored_options(source, Tagging.name)
    values = stored | LabelOptions.pick(vars(options)).given()
    if train and not options.labels:
        words = [dataclasses.replace(e, label=s.label) for e in train for s in e.spans or ()]
        found = labels.find_labels(words)
        values["labels"] = _in_stored_order(sorted({*found, *map(tags.inside, found)}), stored)
    values["max_seq_length"] = _length(source, values, stored, train)
    task = Tagging(**values)
    return task if train else stored_head.checked(source, task)


def answering(source: Source, options: SquadOptions, trains: bool = False) -> Answering:
    if not trains:
        stored_head.require(source, Answering.name)
    values = stored_options(source, Answering.name) | options.given()
    length = values.setdefault("max_seq_length", min(384, source.config.max_position_embeddings))
    check_length(length, source)
    question = values.setdefault("max_query_length", 64 if length > 67 else (length - 3) // 2)
    if length <= question + 3:
        raise UserError(
            f"--max_seq_length={length} must exceed --max_query_length={question} by 4."
        )
    return Answering(**values)


def embedding(source: Source, length: Any = None, pooling: str | None = None) -> Embedding:
    """A sentence-transformers model brings its own pooling and length."""
    values = {"max_seq_length": min(512, source.config.max_position_embeddings)}
    values |= stored_options(source, Embedding.name)
    values |= {"max_seq_length": length} if isinstance(length, int) else {}
    if pooling == "attention":
        raise UserError("--pooling=attention has to be trained. Use mean, max or cls.")
    task: Any = rebuild(
        {"name": Embedding.name, **values, **({"pooling": pooling} if pooling else {})}
    )
    check_length(task.max_seq_length, source)
    return task


def trained(
    source: Source,
    options: ClassifierOptions,
    task_name: str | None = None,
    takes_pairs: bool | None = None,
) -> Reader:
    """Whatever the model was trained for."""
    name = None if options.prompt else stored_head.task_name(source)
    if name == Tagging.name:
        return tagging(source, options)
    if name == Answering.name:
        length = options.max_seq_length
        return answering(source, SquadOptions(length if isinstance(length, int) else None))
    if name == Embedding.name:
        return embedding(source, options.max_seq_length, options.pooling)
    return classification(source, options, task_name, takes_pairs=takes_pairs)


def check_pairs(task: Reader, file: str, has_pairs: bool) -> None:
    if task.takes_pairs not in (None, has_pairs):
        has, takes = ("pairs of", "single") if has_pairs else ("single", "pairs of")
        remedy = "Add --pair_column=none" if has_pairs else "Give --pair_column or --text_pair"
        raise UserError(f"{file} has {has} texts, but the model takes {takes} texts. {remedy}.")


def _labels(train: Sequence[Example], values: dict[str, Any]) -> Sequence[str]:
    separator = values.get("label_separator", ",")
    if values.get("label_type") == "hierarchical":
        return labels.find_labels(labels.as_paths(train, separator))
    if values.get("label_type") == "multi":
        return labels.find_labels(labels.each_label(train, separator) or train)
    return labels.find_labels(train)


def _in_stored_order(found: Sequence[str], stored: dict[str, Any]) -> Sequence[str]:
    """A trained head goes on, in its own order."""
    return stored["labels"] if set(found) == set(stored.get("labels", ())) else found


def _label_words(given: Sequence[str]) -> dict[str, str]:
    """A word without a label names its own."""
    parts = (entry.rpartition("=") for entry in given)
    return {(label or word).strip(): word.strip() for label, _, word in parts}


def _prompted(
    source: Source, template: str, words: dict[str, str], values: dict[str, Any]
) -> dict[str, Any]:
    names = values["labels"]
    if words.keys() == set(names):
        chosen = [words[name] for name in names]
    elif len(words) == len(names) and all(label == word for label, word in words.items()):
        chosen = list(words)
    elif words:
        raise UserError(f"--label_words needs one word for each of {', '.join(names)}.")
    else:
        chosen = names
    if values.get("label_type", "single") != "single":
        raise UserError("--prompt chooses one label, and this task has another label_type.")
    if values["takes_pairs"] not in (None, PAIR in template):
        raise UserError(f"--prompt must hold {PAIR} if, and only if, the texts come in pairs.")
    prompt = Prompt.of(template, chosen, source.require_tokenizer())
    return {"prompt": prompt, "pooling": "cls", "takes_pairs": PAIR in template, "thresholds": None}


def _length(
    source: Source, values: dict[str, Any], stored: dict[str, Any], train: Sequence[Example]
) -> int:
    most = source.config.max_position_embeddings
    usual = stored.get("max_seq_length", min(128, most))
    length = values.get("max_seq_length", usual)
    if length == "auto" and train:
        tokenizer = source.require_tokenizer()
        lengths = encoding.sizes_of(encoding.tokenize(tokenizer, train), tokenizer).lengths
        wanted = max(5, math.ceil(np.percentile(lengths, 95))) + len(values.get("prompt") or ())
        length = min(wanted, most)
        logging.info("max_seq_length is %d; %d would hold 95%% of the texts.", length, wanted)
    length = usual if length == "auto" else length
    check_length(length, source)
    return length
