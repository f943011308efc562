"""A label, several, or a number, for a text or a pair of texts."""

import collections
import dataclasses
import functools
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from absl import logging

from bert_tf.backends import native
from bert_tf.batching import records
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import ClassifierHead, Head, PromptHead
from bert_tf.outputs import Folder
from bert_tf.readers import glue
from bert_tf.readers import labels as label_names
from bert_tf.readers.example import Example, LabelSet
from bert_tf.readers.labels import find_labels, path_separator
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import read_split, without_labels
from bert_tf.tasks import baseline, calibration, results
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.label_types import LABEL_TYPES, Single, class_counts
from bert_tf.tasks.prompt import PAIR, Prompt, label_words, word_for_each
from bert_tf.tasks.recorded import Record
from bert_tf.tasks.resolving import choose_length, head_dropout_of, in_stored_order
from bert_tf.tasks.review import Review, RowScores
from bert_tf.tasks.task import (
    TUNED,
    Answered,
    Arrays,
    Examples,
    Given,
    RunModel,
    Table,
    Task,
    Tensors,
    Tuning,
    to_arrays,
)
from bert_tf.text.pieces import Pieces
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, cut, example_count, join

_UNTUNED: dict[str, Any] = dict.fromkeys(TUNED)
_FROM_THE_DATA = ("labels", "label_type", "label_separator", "metric", "prompt", *_UNTUNED)
_MAX_BASELINE_LABELS = 1000  # Beyond, their probabilities take more memory than the model.
_RESULTS = "test_results.tsv"
_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "predict.tf_record"}


@dataclasses.dataclass(frozen=True)
class Classification(Task):
    name, head_name, head_bias = "classification", "classifier", "output_bias"
    classifies = True
    record_names = _RECORDS
    labels: Sequence[str]
    label_type: str = "single"
    max_seq_length: int = 128
    takes_pairs: bool | None = None
    metric: str | None = None
    label_separator: str = ","
    thresholds: Sequence[float] | None = None
    truncation: str = "head"
    window_merge: str = "mean"
    pooling: str = "cls"
    head_dropout: float = 0.1
    prompt: Prompt | None = None
    temperature: float | None = dataclasses.field(default=None, metadata={"since": 2})
    target_precision: float | None = dataclasses.field(default=None, metadata={"since": 2})
    # The confidence from which an answer is sure. None if the target is out of reach.
    sure_from: float | None = dataclasses.field(default=None, metadata={"since": 2})
    # The mean and the standard deviation of a regression's labels, if it learns standard scores.
    label_scale: Sequence[float] | None = dataclasses.field(default=None, metadata={"since": 2})

    def __post_init__(self) -> None:
        if isinstance(self.prompt, dict):  # As it was stored.
            object.__setattr__(self, "prompt", Prompt(**self.prompt))

    @classmethod
    def read(
        cls, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        examples = read_split(split, files, table, several=given.get("label_type") == "multi")
        words = label_words(given.get("label_words", ()))
        if split == "test" and words and not (given.get("labels") or files.train_file):
            is_foreign = words.keys().isdisjoint(str(example.label) for example in examples)
            if is_foreign and not files.dev_file:  # They would rename a prompt's answers.
                examples = without_labels(examples)
        return {split: examples}

    @classmethod
    def from_records(
        cls, split: str, records: Iterator[Record], settings: Given
    ) -> tuple[Examples, Given]:
        """Unless the labels have names, they are their numbers. Test records have none."""
        public = glue.task_named(settings["task_name"]).labels if "task_name" in settings else ()
        names, rows = settings.get("labels") or public, list(records)
        has_pairs = any(row.pair for row in rows)

        def named(number: int, row: Record) -> str:
            if names and not 0 <= number < len(names):
                raise UserError(
                    f"{row.file}: record {row.number} has the label id {number}, but there are "
                    f"{len(names)} labels. List them all in --labels."
                )
            return names[number] if names else str(number)

        def label(row: Record) -> str | tuple[str, ...]:
            if len(values := row.feature("label_ids")) > 1:
                return LabelSet(named(number, row) for number, mark in enumerate(values) if mark)
            return named(values[0], row) if isinstance(values[0], int) else str(values[0])

        examples = [
            Example(row.text, row.pair if has_pairs else None, None, row.file, row.number)
            for row in rows
        ]
        if split != "test":
            examples = [
                dataclasses.replace(e, label=label(r)) for e, r in zip(examples, rows, strict=True)
            ]
        return examples, {"max_seq_length": rows[0].width}

    @classmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        stored, template = weights.metadata.settings_of(cls.name), given.get("prompt")
        has_pairs = unseen[0].pair is not None if unseen else None
        values = {"takes_pairs": given.get("takes_pairs", has_pairs), "labels": ()}
        values |= head_dropout_of(weights) | stored
        if train:
            values = {name: value for name, value in values.items() if name not in _FROM_THE_DATA}
            values["takes_pairs"] = train[0].pair is not None
        if given.get("task_name"):
            public = glue.task_named(given["task_name"])
            values |= {"labels": public.labels, "metric": public.metric}
            values |= {"label_type": "single" if public.labels else "regression"}
            values["takes_pairs"] = public.train.pair is not None
        values |= {n: v for n, v in cls.own(given).items() if n not in ("takes_pairs", "prompt")}
        words = label_words(given.get("label_words", ()))

        if train and "label_type" not in values and label_names.have_several(train):
            logging.info(
                "%s: some rows have several labels, so label_type is multi.", train[0].file
            )
            values["label_type"] = "multi"
        if values.get("label_type") == "hierarchical" and train and "label_separator" not in values:
            values["label_separator"] = path_separator(train)
        if train:
            values["label_scale"] = _label_scale(train, values, given.get("scale_labels"))
        if values.get("label_type") == "regression":
            values["labels"] = ()
        elif not values.get("labels"):
            values["labels"] = _labels(train, values, stored) if train else words
            seen = {str(e.label) for e in unseen if e.label is not None} if template else set()
            if seen and not seen & words.keys():
                values["labels"] = find_labels(unseen)  # An untrained prompt has no order to keep.
            if not values["labels"]:
                raise UserError(
                    f"{weights.origin} does not store its label names. Give --task_name, or "
                    "--labels in the order that it was trained with."
                )
        task = cls.of(values | {"labels": tuple(values["labels"])})
        if "window_merge" in given and task.truncation != "sliding":
            raise UserError("--window_merge is for --truncation=sliding. Add that, or drop it.")
        if given.get("label_separator", ",") != "," and task.label_type in ("single", "regression"):
            raise UserError(
                "--label_separator is for --label_type=multi or hierarchical. Add that, or drop it."
            )
        if train:
            logging.info("%s", f"{train[0].file}: {len(train):,} rows. {task._summary(train)}")
        if template:
            task = task._with_prompt(template, words, weights.require_tokenizer())

        lengths = given.get("max_seq_length"), stored.get("max_seq_length")
        length = choose_length(weights, *lengths, train, len(task.prompt or ()))
        task = dataclasses.replace(task, max_seq_length=length)
        if task.room < 5:
            raise UserError(f"The prompt leaves no room in {length} pieces. Shorten it.")
        if task.takes_pairs and not weights.config.takes_pairs:
            raise UserError(
                f"{weights.origin} has type_vocab_size 1, so it cannot take pairs of texts."
            )
        return task

    def _summary(self, examples: Examples) -> str:
        if not self.labels:
            values = self.kind.targets(examples)
            return f"Labels from {values.min():g} to {values.max():g}, with mean {values.mean():g}."
        ids = label_names.label_ids(self.kind.each_class(examples), self.labels)
        counts = collections.Counter(ids)
        named = {name: counts[number] for number, name in enumerate(self.labels)}
        return f"Labels: {label_names.counted(named)}"

    def _with_prompt(self, template: str, words: dict[str, str], tokenizer: Tokenizer) -> Self:
        chosen, has_pair = word_for_each(self.labels, words), PAIR in template
        if self.label_type != "single":
            raise UserError("--prompt chooses one label, and this task has another label_type.")
        if self.takes_pairs not in (None, has_pair):
            raise UserError(f"--prompt must hold {PAIR} if, and only if, the texts come in pairs.")
        prompt = Prompt.of(template, chosen, tokenizer)
        return dataclasses.replace(
            self, prompt=prompt, pooling="cls", takes_pairs=has_pair, **_UNTUNED
        )

    @classmethod
    def has_head_in(cls, weights: SavedWeights, given: Given) -> bool:
        return "prompt" in given or super().has_head_in(weights, given)

    def head_mismatch(self, weights: SavedWeights) -> str | None:
        stored = weights.metadata.settings_of(self.name)
        if self.prompt:
            if "cls/predictions/output_bias" not in weights.tensors:
                raise UserError(
                    f"{weights.origin} has no masked-word head for --prompt. Use a release."
                )
            return None
        if stored.get("prompt") or not self.has_head_in(weights, {}):
            return "has no classifier head"
        for key, usual in (("label_type", self.label_type), ("pooling", "cls")):
            if stored.get(key, usual) != getattr(self, key):
                return f"has {key} {stored.get(key, usual)}, not {getattr(self, key)}"
        if list(stored.get("label_scale", ())) != list(self.label_scale or ()):
            return "has its labels on another scale"
        outputs = len(weights.tensors.get("output_bias", [0]))
        if not stored.get("labels") and [outputs] != self.kind.sizes:
            return f"has a head with {outputs} outputs, not {sum(self.kind.sizes)}"
        return super().head_mismatch(weights)

    @functools.cached_property
    def kind(self) -> Single:
        kind = LABEL_TYPES[self.label_type]
        deviation = self.label_scale[1] if self.label_scale else 1.0
        return kind(self.labels, self.label_separator, self.thresholds, self.metric, deviation)

    @property
    def metrics(self) -> Sequence[str]:
        return self.kind.metrics

    @property
    def room(self) -> int:
        """The length that is left beside the prompt."""
        return self.max_seq_length - len(self.prompt or ())

    @property
    def max_input_length(self) -> int | None:
        return None if self.truncation == "sliding" else self.room

    def build_head(self, encoder: Encoder) -> Head:
        if self.prompt:
            return PromptHead(encoder, self.prompt.word_ids, self.prompt.mask_id)
        size, levels = encoder.config.hidden_size, self.kind.sizes
        return ClassifierHead(size, self.pooling, levels, self.head_dropout, self.label_scale)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        separators = vocabulary.markers.separators
        text, pair, example = cut(first.ids, second.ids, self.room, self.truncation, separators)
        if self.prompt:
            text, pair = self.prompt.fill(text, pair), pair[:, :0]
        return join(text, pair, vocabulary) | {"example": example}

    def targets(self, examples: Examples, windows: Features) -> Features:
        """Every window of a text learns the text's label."""
        labels = tf.gather(self.kind.targets(examples), windows["example"])
        return {"label_ids": labels, "label_weights": tf.ones_like(labels, tf.float32)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        return {"label": self.kind.losses(outputs["logits"], batch["label_ids"])}

    def of_teacher(self, teacher: SavedWeights, student: Tokenizer) -> Self:
        """A teacher reads in its own way, and scores whole texts."""
        given = {"label_type": self.label_type, "takes_pairs": self.takes_pairs}
        own = self.resolve(teacher, given | ({"labels": self.labels} if self.labels else {}))
        own.check_pairs("The training file", bool(self.takes_pairs))
        return own

    def soft_targets(
        self, run: RunModel, tokenizer: Tokenizer, examples: Examples, windows: Features
    ) -> tf.Tensor:
        own = encode(self, tokenizer, examples)
        return tf.gather(self.evidence(run(own), own), windows["example"])

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> tf.Tensor:
        return self.kind.soft_losses(outputs["logits"], batch["teacher"], temperature)

    def evidence(self, outputs: Tensors, windows: Features) -> tf.Tensor:
        """For each example, over all of its windows."""
        evidence = native.on_tf_tensors(self.kind.evidence)(outputs["logits"])
        if self.truncation != "sliding":
            return evidence
        merge = {"mean": tf.math.unsorted_segment_mean, "max": tf.math.unsorted_segment_max}
        return merge[self.window_merge](evidence, windows["example"], example_count(windows))

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        return self._answers(self.evidence(outputs, windows))

    def _answers(self, evidence: tf.Tensor) -> dict[str, tf.Tensor]:
        answers = self.kind.decode(evidence / self.temperature if self.temperature else evidence)
        if self.target_precision:
            lowest = np.inf if self.sure_from is None else self.sure_from
            answers["sure"] = self.kind.confidence_in(answers["probabilities"]) >= lowest
        return answers

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        kind, true = self.kind, self.kind.targets(examples)
        with warnings.catch_warnings(action="ignore"):  # They warn of classes never predicted.
            scores = kind.score(true, answers)
        if self.temperature:
            is_right = kind.is_right(true, answers["probabilities"])
            error = calibration.expected_error(kind.confidence(answers), is_right)
            scores["calibration_error"] = error
        if (sure := answers.get("sure")) is not None:
            scores["sure_share"] = sure.mean()
            if sure.any():
                scores["sure_precision"] = kind.is_right(true, answers["probabilities"])[
                    sure
                ].mean()
        return scores

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        return self.kind.row_scores(self.kind.targets(examples), answers)

    def baselines(self, train: Examples, examples: Examples) -> dict[str, Arrays]:
        if len(self.labels) > _MAX_BASELINE_LABELS:
            return {}
        kind, train = dataclasses.replace(self.kind, thresholds=None), baseline.sample(train)
        known, new = baseline.features(train, examples)

        def answers(evidence: np.ndarray) -> Arrays:
            rows = np.broadcast_to(evidence, (len(examples), evidence.shape[1]))
            return to_arrays(kind.decode(tf.constant(rows, tf.float32)))

        return {n: answers(v) for n, v in kind.baselines(known, kind.targets(train), new).items()}

    def suspects(
        self, examples: Examples, answers: Arrays, baselines: Mapping[str, Arrays]
    ) -> Review:
        return self.kind.suspects(examples, answers, baselines.get("TF-IDF", answers))

    @property
    def has_classes(self) -> bool:
        return bool(self.labels)

    def tuned(self, held_out: Sequence[Answered], tuning: Tuning) -> Self:
        """Each setting rests on those before it, so one that is there is fitted again with them."""
        evidence = tf.concat([self.evidence(p.outputs, p.windows) for p in held_out], axis=0)
        true, task = np.concatenate([self.kind.targets(part.examples) for part in held_out]), self
        if tuning.calibrate:
            found = calibration.temperature(
                lambda t: self.kind.surprise(evidence / t, true).numpy().sum(dtype=float)
            )
            task = dataclasses.replace(task, temperature=found)
        probabilities = task._answers(evidence)["probabilities"].numpy()
        if tuning.tune_thresholds or (tuning.calibrate and task.thresholds):
            task = dataclasses.replace(task, thresholds=self.kind.tune(true, probabilities))
        if target := tuning.target_precision or task.target_precision:
            confidence = task.kind.confidence_in(probabilities).numpy()
            cut = calibration.lowest_sure(
                confidence, task.kind.is_right(true, probabilities), target
            )
            task = dataclasses.replace(task, target_precision=target, sure_from=cut)
        return task

    def tuning_notes(self) -> list[str]:
        notes = []
        if self.temperature:
            notes.append(
                f"The probabilities are calibrated, at temperature {self.temperature:.2f}."
            )
        if (target := self.target_precision) and self.sure_from is None:
            notes.append(
                f"A precision of {target} is out of reach on the held-out rows, so no answer is "
                "sure. Lower --target_precision, or hold out more rows."
            )
        elif target:
            notes.append(
                f"For a precision of {target}, an answer is sure from a probability of "
                f"{self.sure_from:.3f}."
            )
        return notes

    def table(self, answers: Arrays) -> Table:
        names, rows = self.kind.table(answers)
        if "sure" not in answers:
            return names, rows
        marked = zip(rows, answers["sure"], strict=True)
        return [*names, "sure"], [[*row, "true" if sure else "false"] for row, sure in marked]

    def support(self, answers: Arrays, answer: Arrays) -> np.ndarray:
        return self.kind.support(answers, answer)

    def review(self, examples: Examples, answers: Arrays) -> Review:
        return self.kind.review(examples, answers)

    def class_counts(self, windows: Features) -> dict[str, int]:
        firsts = np.unique(windows["example"], return_index=True)[1]
        counts = class_counts(windows["label_ids"].numpy()[firsts]).tolist() if self.labels else []
        return dict(zip(self.labels, counts, strict=False))

    def classes_of(self, example: Example) -> Sequence[str]:
        if not self.labels:
            return ()
        separator = self.label_separator if self.label_type == "multi" else None
        parts = [label_names.folded(part) for part in label_names.parts_of(example, separator)]
        return parts if self.label_type == "multi" else [" ".join(parts)]

    def output_names(self, splits: Collection[str]) -> list[str]:
        return [_RESULTS, results.PREDICTIONS] if "test" in splits else []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        if test := answered.get("test"):
            answers = test.answers
            values = answers["score"][:, None] if "score" in answers else answers["probabilities"]
            with folder.writing(_RESULTS) as file:
                for row in values:  # With thousands of labels, all the text would not fit.
                    file.write(("\t".join(map(str, row)) + "\n").encode())
            results.write_predictions(folder, self, test.examples, answers)

    def write_records(self, path: str, split: str, examples: Examples, windows: Features) -> None:
        one = tf.ones_like(windows["example"])
        columns = {"label_ids": windows.get("label_ids", one * 0), "is_real_example": one}
        records.write_windows(path, windows, columns, self.max_seq_length)


def _label_scale(
    train: Examples, values: Mapping[str, Any], scales: bool | None
) -> Sequence[float] | None:
    """Without the flag, a trained head goes on with the scale that it has."""
    if values.get("label_type") != "regression":
        if scales:
            raise UserError("--scale_labels is for --label_type=regression. Drop it, or add that.")
        return None
    if scales is None:
        return values.get("label_scale")
    return label_names.mean_and_deviation(train) if scales else None


def _labels(train: Examples, values: Mapping[str, Any], stored: Mapping[str, Any]) -> Sequence[str]:
    """Those of the data. A model that has exactly these goes on with them."""
    label_type, separator = values.get("label_type", "single"), values.get("label_separator", ",")
    width = label_names.vector_width(train, separator if label_type == "multi" else None)
    if width and label_type != "hierarchical":
        if len(names := stored.get("labels", ())) != width:
            names = list(map(str, range(width)))
        logging.warning(
            "%s: each label marks %d classes by position, which are named %.60s. Give their names "
            "in --labels.",
            *(train[0].file, width, ", ".join(names)),
        )
        return names
    rows = LABEL_TYPES[label_type]((), separator).each_class(train) or train
    if stored.get("labels") and {str(row.label) for row in rows} == set(stored["labels"]):
        return stored["labels"]
    return in_stored_order(find_labels(rows, may_be_several="label_type" not in values), stored)
