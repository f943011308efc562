"""Finds the answer to a question in a passage, as the original's SQuAD script does.

An example's text is the question, its pair the passage, and its spans the right answers.
Axes: W windows, N the best starts or ends of each.
"""

import dataclasses
import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf
from absl import logging
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.batching import records
from bert_tf.checkpoints.folder import SavedWeights
from bert_tf.errors import UserError
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import AnswerHead, Head
from bert_tf.model.layers import MASKED_SCORE
from bert_tf.outputs import Folder
from bert_tf.readers import questions
from bert_tf.readers.example import Example, Span
from bert_tf.readers.options import FileOptions, TableOptions
from bert_tf.readers.splits import require_split
from bert_tf.tasks.recorded import Record
from bert_tf.tasks.resolving import choose_length
from bert_tf.tasks.review import Mistake, Review, share
from bert_tf.tasks.task import Answered, Arrays, Examples, Given, Table, Task, Tensors, divergence
from bert_tf.text import passages
from bert_tf.text.characters import Kind, is_ideograph, kind_of
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, example_count

SCOPE = "cls/squad/"
_N_BEST_KEYS = ("text", "probability", "start_logit", "end_logit")
_RECORDS = {"train": "train.tf_record", "dev": "eval.tf_record", "test": "eval.tf_record"}
_FIRST_ID = 1_000_000_000


@dataclasses.dataclass(frozen=True)
class Answering(Task):
    name, head_name, head_bias = "answering", "SQuAD", f"{SCOPE}output_bias"
    head_scopes = (SCOPE,)
    needs_offsets, takes_pairs = True, True
    unread_options = frozenset(vars(TableOptions())) - {"encoding"}
    epochs_count_examples = True  # As in the original.
    metrics = ("f1", "exact_match")
    unit = "questions"
    record_names = _RECORDS
    max_seq_length: int = 384
    doc_stride: int = 128
    max_query_length: int = 64
    n_best_size: int = 20
    max_answer_length: int = 30
    version_2_with_negative: bool = False
    null_score_diff_threshold: float = 0.0

    @classmethod
    def read(
        cls, split: str, files: FileOptions, table: TableOptions, given: Given
    ) -> dict[str, Examples]:
        """Questions to predict are scored too, if their file has the answers."""
        rows = questions.read(path := require_split(split, files), table.encoding)
        if split == "train":
            return {split: questions.for_training(rows, given.get("verbose_logging", False))}
        has_answers = any(row.spans for row in rows) and all(row.spans is not None for row in rows)
        if split == "dev" and not has_answers:
            raise UserError(f"{path} lacks answers to score. Use --do_predict alone.")
        return {"dev" if has_answers else "test": rows}

    @classmethod
    def from_records(
        cls, split: str, records: Iterator[Record], settings: Given
    ) -> tuple[Examples, Given]:
        """Each record is one window, and becomes a question of its own."""
        examples, width, longest = [], 0, 1
        for row in records:
            if split != "train":
                raise UserError(f"{row.file}: answers point into the raw text. Give SQuAD's JSON.")
            start, end = row.pair_span(
                *row.feature("start_positions"), *row.feature("end_positions")
            )
            spans = (
                []
                if row.features.get("is_impossible") == [1]
                else [Span(start, end, row.pair[start:end])]
            )
            examples.append(Example(row.text, row.pair, None, row.file, row.number, spans))
            width, longest = row.width, max(longest, len(row.text.ids))
        usual = settings.get("max_query_length", _query_length(width))
        return examples, {"max_seq_length": width, "max_query_length": max(longest, usual)}

    @classmethod
    def resolve(
        cls, weights: SavedWeights, given: Given, train: Examples = (), unseen: Examples = ()
    ) -> Self:
        stored = weights.metadata.settings_of(cls.name)
        default = min(384, weights.config.max_position_embeddings)
        if weights.trained_length and not train:
            default = weights.trained_length
        lengths = given.get("max_seq_length"), stored.get("max_seq_length", default)
        length = choose_length(weights, *lengths, ())
        usual = {"max_query_length": _query_length(length)}
        task = cls.of(usual | stored | cls.own(given) | {"max_seq_length": length})
        if length <= (question := task.max_query_length) + 3:
            raise UserError(
                f"--max_seq_length={length} must exceed --max_query_length={question} by 4."
            )
        questions.require_answers(train, task.version_2_with_negative)
        return task

    def build_head(self, encoder: Encoder) -> Head:
        size = encoder.config.hidden_size
        return AnswerHead(size, self.max_seq_length, self.max_query_length, SCOPE)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        question = first.ids[:, : self.max_query_length]
        return passages.slide(question, second, self.max_seq_length, self.doc_stride, vocabulary)

    def targets(self, examples: Examples, windows: Features) -> Features:
        """The first answer's start and end, [W, 2]; [CLS] in a window that lacks some of it."""
        wanted = np.array([e.spans[0][:2] if e.spans else (0, 0) for e in examples], np.int32)
        example = windows["example"].numpy()
        starts, ends, owned = (windows[n].to_tensor().numpy() for n in ("starts", "ends", "owned"))
        covered = (ends > wanted[example, :1]) & (starts < wanted[example, 1:])
        pieces = np.bincount(example, (covered * owned).sum(axis=1))[example]
        first, size = covered.argmax(axis=1), covered.sum(axis=1)
        is_whole = (size == pieces) & (size > 0)
        labels = np.stack([first, first + size - 1], axis=1) * is_whole[:, None]
        return {"label_ids": tf.constant(labels, tf.int32), "label_weights": tf.ones(labels.shape)}

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        logits = ops.swapaxes(outputs["logits"], 1, 2)
        return {"label": native.cross_entropy(batch["label_ids"], logits)}

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> Tensor:
        found, wanted = (ops.swapaxes(v, 1, 2) for v in (outputs["logits"], batch["teacher"]))
        return ops.mean(divergence(found, wanted, temperature), axis=1)

    def _candidates(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        """Each window's best starts crossed with its best ends, [W, N × N]."""
        width, size = self.max_seq_length, min(self.n_best_size, self.max_seq_length)
        start_logits, firsts = tf.math.top_k(outputs["logits"][..., 0], size)
        end_logits, lasts = tf.math.top_k(outputs["logits"][..., 1], size)
        start_logits, firsts = (tf.repeat(v, size, axis=1) for v in (start_logits, firsts))
        end_logits, lasts = (tf.tile(v, [1, size]) for v in (end_logits, lasts))

        def at(name: str, places: tf.Tensor) -> tf.Tensor:
            return tf.gather(windows[name].to_tensor(shape=[None, width]), places, batch_dims=1)

        valid = (at("owned", firsts) > 0) & (at("ends", lasts) > 0)
        valid &= (firsts <= lasts) & (lasts - firsts < self.max_answer_length)
        return {
            "score": tf.where(valid, start_logits + end_logits, MASKED_SCORE),
            "start": tf.where(valid, at("starts", firsts), 0),
            "end": tf.where(valid, at("ends", lasts), 0),
            "start_logit": start_logits,
            "end_logit": end_logits,
        }

    def decode(self, outputs: Tensors, windows: Features) -> dict[str, tf.Tensor]:
        found, count = self._candidates(outputs, windows), example_count(windows)
        example = tf.repeat(windows["example"], tf.shape(found["score"])[1])
        scores, starts, ends = (tf.reshape(found[name], [-1]) for name in ("score", "start", "end"))
        best = tf.math.unsorted_segment_max(scores, example, count)
        behind = scores - tf.gather(best, example)
        places = tf.where(behind == 0, tf.range(tf.size(scores)), tf.size(scores))
        place = tf.math.unsorted_segment_min(places, example, count)
        start, end = tf.gather(starts, place), tf.gather(ends, place)
        rivals = tf.math.log(tf.math.unsorted_segment_sum(tf.exp(behind), example, count))
        answers = {"probability": tf.exp(-rivals)}
        if self.version_2_with_negative:
            nulls = tf.reduce_sum(outputs["logits"][:, 0], axis=1)
            odds = tf.math.unsorted_segment_min(nulls, windows["example"], count) - best
            is_null = odds > self.null_score_diff_threshold
            start, end = tf.where(is_null, 0, start), tf.where(is_null, 0, end)
            total = tf.reduce_logsumexp([rivals, odds], axis=0)
            answers["probability"] = tf.exp(tf.where(is_null, odds, 0.0) - total)
            answers["null_odds"] = odds
        text = passages.excerpts(windows, tf.range(count), start, end)
        return {"answer": text, "start": start, "end": end, **answers}

    def n_best(
        self, examples: Examples, outputs: Tensors, windows: Features
    ) -> list[list[dict[str, Any]]]:
        """The best distinct answers to each question, as in `nbest_predictions.json`."""
        found = {name: v.numpy() for name, v in self._candidates(outputs, windows).items()}
        nulls = outputs["logits"].numpy()[:, 0]
        bounds = np.searchsorted(windows["example"], np.arange(len(examples) + 1))
        lists = []
        for example, first, last in zip(examples, bounds, bounds[1:], strict=False):
            own = {name: values[first:last].ravel() for name, values in found.items()}
            texts: dict[str, Any] = {}
            for n in np.argsort(-own["score"], kind="stable"):
                if len(texts) == self.n_best_size or own["score"][n] == MASKED_SCORE:
                    break
                text = (example.pair or "")[own["start"][n] : own["end"][n]]
                texts.setdefault(text, (own["start_logit"][n], own["end_logit"][n]))
            if self.version_2_with_negative:
                texts[""] = min(nulls[first:last], key=sum)
            ranked = sorted(texts.items(), key=lambda item: -sum(item[1])) or [("", (0.0, 0.0))]
            if len(ranked) > self.n_best_size and ranked[-1][0]:
                ranked.pop()  # "No answer" has taken a place. Otherwise it is added to the list.
            shares = tf.nn.softmax(np.array([sum(logits) for _, logits in ranked], float)).numpy()
            rows = (
                (t, p, *map(float, v)) for (t, v), p in zip(ranked, shares.tolist(), strict=True)
            )
            lists.append([dict(zip(_N_BEST_KEYS, row, strict=True)) for row in rows])
        return lists

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        return self._scored(examples, answers["answer"])

    def _scored(self, examples: Examples, texts: Any) -> dict[str, float]:
        from official.nlp.tools import squad_evaluate_v1_1, squad_evaluate_v2_0

        questions = [
            {"id": n, "answers": [{"text": _spaced(span.label)} for span in example.spans or ()]}
            for n, example in enumerate(examples)
        ]
        given = [{"paragraphs": [{"qas": questions}]}], dict(enumerate(map(_spaced, texts)))
        if all(example.spans for example in examples) and not self.version_2_with_negative:
            scores = squad_evaluate_v1_1.evaluate(*given)
            return {"f1": scores["final_f1"], "exact_match": scores["exact_match"]}
        scores = squad_evaluate_v2_0.evaluate(*given)
        return {"f1": scores["final_f1"] / 100, "exact_match": scores["final_exact"] / 100}

    def review(self, examples: Examples, answers: Arrays) -> Review:
        rows = zip(examples, answers["answer"], answers["probability"], strict=True)
        wrong = [
            Mistake(example, example.spans[0].label if example.spans else "", text, probability)
            for example, text, probability in rows
            if not self._scored([example], [text])["exact_match"]
        ]
        right = share(len(examples) - len(wrong), len(examples), self.unit)
        never_answers = not any(answers["answer"]) and any(example.spans for example in examples)
        return Review(
            wrong,
            summary=f"The model answers {right} exactly. F1 also credits answers that are partly "
            "right.",
            only_answer="no answer" if never_answers else "",
        )

    def table(self, answers: Arrays) -> Table:
        names = ["answer", "start", "end", "probability"]
        return names, [list(row) for row in zip(*(answers[name] for name in names), strict=True)]

    @staticmethod
    def what_is_learned(example: Example) -> Sequence[str]:
        """A model that has learned one question of a passage knows much about its others."""
        return (example.pair or "",)

    def output_names(self, splits: Collection[str]) -> list[str]:
        names = ["predictions.json", "nbest_predictions.json"]
        names += ["null_odds.json"] if self.version_2_with_negative else []
        return names if {"dev", "test"} & set(splits) else []

    def write_outputs(self, folder: Folder, answered: Mapping[str, Answered]) -> None:
        if questions_run := answered.get("test") or answered.get("dev"):
            examples, windows, outputs, answers = questions_run
            files: dict[str, Any] = {
                "predictions.json": answers["answer"].tolist(),
                "nbest_predictions.json": self.n_best(examples, outputs, windows),
            }
            if self.version_2_with_negative:
                files["null_odds.json"] = answers["null_odds"].tolist()
            for name, values in files.items():
                by_id = {e.line: value for e, value in zip(examples, values, strict=True)}
                folder.write_text(name, json.dumps(by_id, indent=4) + "\n")
            logging.info("Wrote %s in %s", ", ".join(files), os.path.abspath(folder.path))

    def write_records(self, path: str, split: str, examples: Examples, windows: Features) -> None:
        columns = {"unique_ids": _FIRST_ID + tf.range(len(windows["example"]))}
        if split == "train":
            starts, ends = tf.unstack(windows["label_ids"], axis=1)
            lacks = tf.gather([int(not row.spans) for row in examples], windows["example"])
            columns |= {"start_positions": starts, "end_positions": ends, "is_impossible": lacks}
        records.write_windows(path, windows, columns, self.max_seq_length)


def _query_length(length: int) -> int:
    return 64 if length > 67 else (length - 3) // 2


def _spaced(text: str) -> str:
    """The scorers count words, so Chinese characters become words, and their punctuation goes."""
    if not any(map(is_ideograph, text)):
        return text
    alone = (kind_of(c) is Kind.ALONE and not c.isascii() for c in text)
    parts = (
        (f" {c} " if is_ideograph(c) else " ") if a else c for c, a in zip(text, alone, strict=True)
    )
    return "".join(parts)
