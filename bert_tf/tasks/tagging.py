"""A tag for each word: named entities in BIO or its kin, or parts of speech.

An example's spans are its words, each with a tag. A word is scored at its first piece.
"""

import dataclasses
import functools
import itertools
import json
from collections.abc import Collection, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow as tf
from absl import logging
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model import crf
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head, TokenHead
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.outputs import Folder
from bert_tf.readers import tagged, tags
from bert_tf.readers.example import Example, Span
from bert_tf.readers.labels import find_labels, label_ids
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import require_split
from bert_tf.tasks import joined_words, results, review, special_tags
from bert_tf.tasks.resolving import choose_length, head_dropout_of, in_stored_order
from bert_tf.tasks.task import Answered, Arrays, Examples, Given, Table, Task, Tensors, divergence
from bert_tf.text import passages
from bert_tf.text.pieces import Pieces
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import CLS, SEP, Vocabulary
from bert_tf.text.windows import Features, example_count

_SINCE_2 = {"since": 2}
_UNLIKELY = -8.0  # The first score of a transition that the tagging scheme forbids.


@dataclasses.dataclass(frozen=True)
class Tagging(Task):
    name, head_name = "tagging", "tagger"
    needs_offsets, takes_pairs = True, False
    unread_options = frozenset({"pair_column", "number_columns"})
    metrics = ("f1", "precision", "recall", "accuracy")
    unit = "sentences"
    labels: Sequence[str]
    max_seq_length: int = 128
    head_dropout: float = 0.1
    fillers: Sequence[str] = dataclasses.field(default=(), metadata=_SINCE_2)
    crf: bool = dataclasses.field(default=False, metadata=_SINCE_2)
    head_activation: str = dataclasses.field(default="linear", metadata=_SINCE_2)  # Of a CRF's.
    # Whether a word also ends where the class of its pieces changes: see `joined_words.py`.
    splits_words: bool = dataclasses.field(default=False, metadata={"since": 3})

    @classmethod
    def read(
        cls, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        path = require_split(split, files)
        labelled = None if split == "test" else True
        return {split: tagged.read(path, table, labelled, given.get("labels"))}

    @classmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        stored = weights.metadata.settings_of(cls.name)
        values = head_dropout_of(weights) | stored | cls.own(given)
        if given.get("labels") and list(given["labels"]) != list(stored.get("labels", ())):
            values["labels"] = tags.prefixed(given["labels"])
        if train and not given.get("labels"):
            words = [dataclasses.replace(e, label=s.label) for e in train for s in e.spans or ()]
            found = find_labels(words, are_classes=False)
            values["labels"] = in_stored_order(sorted({*found, *map(tags.inside, found)}), stored)
        if not (labels := values.get("labels")):
            raise UserError(
                f"{weights.origin} does not store its tags. Give --labels in the order that it was "
                "trained with, with any X, [CLS] and [SEP]: a list, or a text file of one a line."
            )
        if _classes_in(weights) == len(labels) + 1 and special_tags.lacks_padding(labels):
            logging.info("The head has one class more than --labels: class 0 is taken as padding.")
            labels = [special_tags.PADDING, *labels]
        if train:
            tokenizer = weights.require_tokenizer()
            if stored.get("splits_words") or joined_words.are_usual(train, tokenizer):
                values["splits_words"] = True
                joined_words.warn_of_shared_pieces(train, tokenizer)
        lengths = given.get("max_seq_length"), stored.get("max_seq_length")
        values |= {"labels": labels, "fillers": special_tags.among(labels)}
        task = cls.of(values | {"max_seq_length": choose_length(weights, *lengths, train)})
        is_new = train and task.head_mismatch(weights)
        return dataclasses.replace(task, head_activation="linear") if is_new else task

    @classmethod
    def has_head_in(cls, weights: SavedWeights, given: Given) -> bool:
        """A fork's tagger has the names of the classifier, so its labels may be all that tells."""
        if weights.metadata.task:
            return super().has_head_in(weights, given)
        return bool(_classes_in(weights)) and special_tags.are_tags(given.get("labels") or ())

    def head_mismatch(self, weights: SavedWeights) -> str | None:
        if not self.has_head_in(weights, {"labels": self.labels}):
            return "has no tagger head"
        stored = weights.metadata.settings_of(self.name)
        if stored.get("crf", False) != self.crf:
            return "has no CRF" if self.crf else "has a CRF"
        if stored.get("labels"):
            return super().head_mismatch(weights)
        if (classes := _classes_in(weights)) != len(self.labels):
            return (
                f"has a head with {classes} classes, not {len(self.labels)} (if its labels were "
                f"numbered from 1, put {special_tags.PADDING} first in --labels)"
            )
        return None

    @functools.cached_property
    def scheme(self) -> list[str]:
        """The labels as the readers give them: a model may have a bare B, or PER-B."""
        words = iter(tags.prefixed([tag for tag in self.labels if tag not in self.fillers]))
        return [tag if tag in self.fillers else next(words) for tag in self.labels]

    def build_head(self, encoder: Encoder) -> Head:
        sizes = encoder.config.hidden_size, len(self.labels), self.max_seq_length
        if not self.crf:
            return TokenHead(*sizes, self.head_dropout)
        # At BERT's learning rates transitions barely move, so they start from the scheme's rules.
        allowed = [[self._may_follow(a, b) for b in self.scheme] for a in self.scheme]
        initial = np.where(allowed, 0, _UNLIKELY)
        return crf.CrfHead(initial, self.head_activation, *sizes, self.head_dropout, "head/")

    def _may_follow(self, before: str, tag: str) -> bool:
        (last, _, closed), (kind, begins, _) = tags.parse(before), tags.parse(tag)
        is_free = begins or before in self.fillers or (kind, True, False) not in self._by_role
        return is_free or (kind == last and not closed)

    @functools.cached_property
    def _by_role(self) -> dict[tuple[str | None, bool, bool], str]:
        """The labels by what they say of a word, however they are spelled."""
        return {tags.parse(tag): tag for tag in reversed(self.scheme) if tag not in self.fillers}

    @functools.cached_property
    def _later_piece(self) -> int:
        """The class of a word's later pieces, such as X; or -1."""
        return next(map(self.labels.index, filter(special_tags.is_later_piece, self.fillers)), -1)

    @property
    def _are_entities(self) -> bool:
        return tags.are_entities(self._by_role.values())

    def inputs(self, examples: Examples) -> Examples:
        return list(map(joined_words.as_written, examples)) if self.splits_words else examples

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        length = self.max_seq_length
        return passages.slide(None, first, length, (length - 2) * 3 // 4, vocabulary)

    def targets(self, examples: Examples, windows: Features) -> Features:
        """Raw text is also split at punctuation, so those further pieces learn to carry on.

        All pieces do for a CRF, with a class such as X, and where a word may end at any of them.
        """
        examples = self.inputs(examples)
        words = [[s for s in example.spans or () if s.end > s.start] for example in examples]
        known, later = self._numbers(examples), self._later_piece
        classes = [self._classes(row, known) for row in words]
        all_pieces = self.crf or later >= 0 or self.splits_words
        starts, ends, opens = (windows[n].values.numpy() for n in ("starts", "ends", "opens"))
        ids, weights, firsts = (np.zeros_like(starts) for _ in range(3))
        splits = windows["input_ids"].row_splits.numpy()
        numbers = windows["example"].numpy()
        for number, (first, last) in zip(numbers, itertools.pairwise(splits), strict=True):
            places = first + np.flatnonzero(ends[first:last] > starts[first:last])  # Not spaces.
            found = np.searchsorted([word.end for word in words[number]], starts[places], "right")
            reached = np.append(starts[places[:1]], ends[places[:-1]])  # Before each piece.
            for place, index, before in zip(places, found, reached, strict=True):
                word = words[number][index := min(index, len(words[number]) - 1)]
                firsts[place] = before <= word.start
                ids[place] = classes[number][index][1 - firsts[place]]
                weights[place] = bool(word.label) and (firsts[place] or opens[place] or all_pieces)
        weights *= windows["owned"].values.numpy()
        for marker, edges in ((CLS, splits[:-1]), (SEP, splits[1:] - 1)):
            if marker in self.fillers:
                ids[edges], weights[edges] = self.labels.index(marker), 1
        like = windows["input_ids"].with_values
        return {"label_ids": like(ids), "label_weights": like(weights.astype(np.float32))}

    def _classes(
        self, words: Sequence[Span], known: Mapping[str, tuple[int, int]]
    ) -> list[tuple[int, int]]:
        """Of each word's first and later pieces. With X, an entity's last word may close it."""
        if self._later_piece < 0:
            return [known[word.label] for word in words]
        classes = []
        for word, after in zip(words, [*(w.label for w in words[1:]), "O"], strict=False):
            tag = self.scheme[known[word.label][0]]
            if after != tags.inside(word.label):
                tag = self._by_role.get((*tags.parse(tag)[:2], True), tag)
            classes.append((self.scheme.index(tag), self._later_piece))
        return classes

    def _numbers(self, examples: Examples) -> dict[str, tuple[int, int]]:
        """The number of each tag in the examples, and of the tag that carries it on."""
        first = {s.label: e for e in reversed(examples) for s in e.spans or () if s.label}
        places = {label: number for number, label in enumerate(self.scheme)}

        def spelled(tag: str) -> str:
            return tag if tag in places else self._by_role.get(tags.parse(tag), tag)

        rows = [dataclasses.replace(example, label=spelled(tag)) for tag, example in first.items()]
        numbers = zip(first, label_ids(rows, self.scheme), strict=True)
        known = {
            tag: (n, places.get(spelled(tags.inside(self.scheme[n])), n)) for tag, n in numbers
        }
        return {"": (0, 0)} | known

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        labels = batch["label_ids"]
        logits = outputs["logits"][:, : ops.shape(labels)[1]]
        if not self.crf:
            return {"label": native.cross_entropy(labels, logits)}
        is_real, is_known = (
            batch.get("is_real", batch["input_mask"]) > 0,
            batch["label_weights"] > 0,
        )
        loss = -crf.log_likelihood(logits, outputs["transitions"], is_real, labels, is_known)
        shares = ops.cast(is_known, "float32")  # A window's loss is shared among its labels.
        return {"label": loss[:, None] * shares / ops.maximum(ops.sum(shares, 1, True), 1)}

    def of_teacher(self, teacher: SavedWeights, student: Tokenizer) -> Self:
        if self.crf or teacher.metadata.settings_of(self.name).get("crf"):
            raise UserError(
                "--teacher compares each token's logits, which are not a CRF's answers. Drop "
                "--teacher, or use a teacher and a student without --crf."
            )
        return super().of_teacher(teacher, student)

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        losses = divergence(outputs["logits"], batch["teacher"], temperature)  # 0 at padding.
        lengths = ops.cast(ops.sum(batch["is_real"], axis=1), "float32")
        return ops.sum(losses, axis=1) / ops.maximum(lengths, 1)

    def best_classes(self, outputs: Tensors, is_real: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The class of each token, [W, L], and the probabilities of all classes."""
        logits = outputs["logits"][:, : tf.shape(is_real)[1]]
        if self.crf:
            return crf.decode(logits, outputs["transitions"], is_real)
        return tf.argmax(logits, axis=2, output_type=tf.int32), tf.nn.softmax(logits)

    def _without_fillers(self, logits: tf.Tensor, windows: Features) -> tf.Tensor:
        """A word cannot begin with a filler; but X joins a piece to the one that it touches."""
        shape = [None, logits.shape[1]]
        starts, ends, opens = (
            windows[n].to_tensor(shape=shape) for n in ("starts", "ends", "opens")
        )
        touches = (starts > 0) & (starts == tf.roll(ends, 1, axis=1))
        joins = touches[..., None] & (np.arange(len(self.labels)) == self._later_piece)
        is_barred = (opens[..., None] > 0) & np.isin(self.labels, self.fillers) & ~joins
        return tf.where(is_barred, MASKED_SCORE, logits)

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        """`entities_json` is text, since a server can only split outputs of one shape by rows."""
        owned, count = windows["owned"], example_count(windows)
        is_text = windows["ends"].values > windows["starts"].values  # A piece may be a space.
        places = tf.where((owned.values > 0) & is_text)[:, 0]
        window = tf.gather(owned.value_rowids(), places)
        columns = places - tf.gather(owned.row_starts(), window)
        starts, ends, opens = (
            tf.gather(windows[name].values, places) for name in ("starts", "ends", "opens")
        )
        example = tf.gather(windows["example"], window)

        if self.fillers:
            outputs = {**outputs, "logits": self._without_fillers(outputs["logits"], windows)}
        chosen, chances = (
            tf.gather_nd(grid, tf.stack([window, columns], axis=1))
            for grid in self.best_classes(outputs, tf.sequence_mask(owned.row_lengths()))
        )
        opens = opens > 0
        if self.splits_words:  # Several pieces may share one character, which stays whole.
            opens |= (chosen != _previous(chosen)) & (starts >= _previous(ends))
        opens = (opens & (chosen != self._later_piece)) | (example != _previous(example))
        ends, chances = _last(ends, opens), tf.gather(chances, chosen, batch_dims=1)
        chosen, chances, starts, example = (
            tf.boolean_mask(v, opens) for v in (chosen, chances, starts, example)
        )
        lowest = tf.math.unsorted_segment_min(chances, example, count)

        roles = (tags.parse("O" if tag in self.fillers else tag) for tag in self.scheme)
        kinds, begins, closes = zip(*roles, strict=True)
        kind = tf.gather([kinds.index(name) for name in kinds], chosen)
        was_closed = _previous(tf.gather(list(map(int, closes)), chosen)) > 0
        is_new = tf.gather(begins, chosen) | was_closed
        is_new |= (kind != _previous(kind)) | (example != _previous(example))
        ends = _last(ends, is_new)
        kind, starts, example = (tf.boolean_mask(v, is_new) for v in (kind, starts, example))
        named = tf.gather([name is not None for name in kinds], kind)
        kind, starts, ends, example = (
            tf.boolean_mask(v, named) for v in (kind, starts, ends, example)
        )

        heads = [f'{{"label": {json.dumps(name, ensure_ascii=False)}, "text": "' for name in kinds]
        text = _escaped(passages.excerpts(windows, example, starts, ends))
        start, end = tf.as_string(starts), tf.as_string(ends)
        spans = tf.gather(heads, kind) + text + '", "start": ' + start + ', "end": ' + end + "}"
        rows = tf.RaggedTensor.from_value_rowids(spans, example, count, validate=False)
        listed = "[" + tf.strings.reduce_join(rows, axis=1, separator=", ") + "]"
        return {"entities_json": listed, "probability": tf.minimum(lowest, 1.0)}

    def word_tags(self, examples: Examples, answers: Arrays) -> list[list[str]]:
        """The predicted tag of each of the examples' words."""
        return [
            tags.of_words(example.spans or (), _spans(listed), self._are_entities)
            for example, listed in zip(self.inputs(examples), answers["entities_json"], strict=True)
        ]

    def _to_score(self, examples: Examples, answers: Arrays) -> Examples:
        """The examples, with the words by which the answers are judged."""
        examples = self.inputs(examples)
        if not (self.splits_words and self._are_entities):
            return examples
        return list(map(joined_words.cut_at, examples, map(_spans, answers["entities_json"])))

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        from seqeval import metrics
        from seqeval.metrics.sequence_labeling import precision_recall_fscore_support as scorer

        true, found = self._compared(self._to_score(examples, answers), answers)
        precision, recall, f1, _ = scorer(true, found, average="micro", zero_division=0)
        accuracy = metrics.accuracy_score(true, found)
        return dict(zip(self.metrics, (f1, precision, recall, accuracy), strict=True))

    def review(self, examples: Examples, answers: Arrays) -> review.Review:
        from seqeval import metrics

        scored = self._to_score(examples, answers)
        true, found = self._compared(scored, answers)
        kinds = [[tags.parse(t)[0] or "O" for row in side for t in row] for side in (true, found)]
        report = {}
        if {*kinds[0], *kinds[1]} - {"O"}:
            report = metrics.classification_report(true, found, output_dict=True, zero_division=0)
        classes = {name: list(row.values()) for name, row in report.items() if " avg" not in name}

        wanted, marked = (
            [tags.entities(e.spans or (), row) for e, row in zip(scored, rows, strict=True)]
            for rows in (true, found)
        )
        pairs = [(set(a), set(b)) for a, b in zip(wanted, marked, strict=True)]
        differing = ({span.label for span in a ^ b} for a, b in pairs)
        expected, given = (list(map(_shown, scored, spans)) for spans in (wanted, marked))
        hits, total = sum(len(a & b) for a, b in pairs), sum(map(len, wanted))
        summary = f"The model tags {review.share(hits, total, 'words')} correctly."
        if self._are_entities:
            summary = (
                f"The model finds {review.share(hits, total, 'entities')}, and marks "
                f"{sum(map(len, marked)) - hits:,} wrong ones. F1, precision and recall count "
                "whole entities, and accuracy counts words."
            )
        return review.Review(
            review.mistakes(examples, expected, given, answers["probability"], differing),
            classes,
            review.confusion(kinds[0], kinds[1], "words"),
            summary=summary,
            unit="entities" if self._are_entities else "words",
            only_answer=review.only_answer(kinds[0], kinds[1]).replace("“O”", "no entity"),
        )

    def _compared(self, examples: Examples, answers: Arrays) -> list[list[list[str]]]:
        """True and predicted tags as seqeval takes them: a part of speech is a one-word entity."""
        numbers = self._numbers(examples)
        true = [[self.scheme[numbers[s.label][0]] for s in e.spans or ()] for e in examples]
        prefix = "" if self._are_entities else "B-"
        sides = true if prefix else map(tags.to_bio, true), self.word_tags(examples, answers)
        return [[[t if t == "O" else prefix + t for t in row] for row in rows] for rows in sides]

    def table(self, answers: Arrays) -> Table:
        rows = (json.loads(listed) for listed in answers["entities_json"])
        return ["entities"], [
            ["; ".join("{text} [{label} {start}:{end}]".format(**span) for span in row)]
            for row in rows
        ]

    def output_names(self, splits: Collection[str]) -> list[str]:
        return [results.PREDICTIONS, "predictions.conll"] if "test" in splits else []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        if test := answered.get("test"):
            results.write_predictions(folder, self, self.inputs(test.examples), test.answers)
            if test.examples[0].spans:
                text = tagged.as_conll(test.examples, self.word_tags(test.examples, test.answers))
                folder.write_text("predictions.conll", text)


def _classes_in(weights: SavedWeights) -> int:
    stored = (name for name in ("output_bias", "head/output_bias") if name in weights.tensors)
    return sum(weights.tensors[name].size for name in stored)


def _spans(listed: str) -> list[Span]:
    return [Span(span["start"], span["end"], span["label"]) for span in json.loads(listed)]


def _shown(example: Example, spans: Sequence[Span]) -> str:
    return "; ".join(f"{example.text[span.start : span.end]} [{span.label}]" for span in spans)


def _previous(values: tf.Tensor) -> tf.Tensor:
    return tf.concat([[-1], values], axis=0)[:-1]


def _last(values: tf.Tensor, is_first: tf.Tensor) -> tf.Tensor:
    """The last value of each run, given where the runs start."""
    return tf.boolean_mask(values, tf.concat([is_first, [True]], axis=0)[1:])


def _escaped(texts: tf.Tensor) -> tf.Tensor:
    """The inside of a JSON string."""
    characters = tf.strings.unicode_split(texts, "UTF-8")
    codes = tf.strings.unicode_decode(texts, "UTF-8").values
    table = [json.dumps(chr(code))[1:-1] for code in range(127)]
    escapes = tf.gather(table, tf.minimum(codes, 126))
    escaped = characters.with_values(tf.where(codes < 127, escapes, characters.values))
    return tf.strings.reduce_join(escaped, axis=1)
