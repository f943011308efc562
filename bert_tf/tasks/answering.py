"""Finds the answer to a question in a passage, as the original's SQuAD script does.

An example's text is the question, its pair the passage, and its spans the right answers.
Axes: W windows, N the best starts or ends of each.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bert_tf.data.example import Example
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import Head, TokenHead
from bert_tf.model.layers import NEVER
from bert_tf.tasks.review import Mistake, Review
from bert_tf.tasks.task import Arrays, Table, Tensors, divergence
from bert_tf.text import passages
from bert_tf.text.characters import Kind, is_ideograph, kind_of
from bert_tf.text.pieces import Pieces
from bert_tf.text.vocabulary import Vocabulary
from bert_tf.text.windows import Features, example_count

SCOPE = "cls/squad/"


@dataclasses.dataclass(frozen=True)
class Answering:
    name: ClassVar[str] = "answering"
    needs_offsets: ClassVar[bool] = True
    takes_pairs: ClassVar[bool] = True
    reach: ClassVar[None] = None
    metrics: ClassVar[Sequence[str]] = ("f1", "exact_match")
    max_seq_length: int = 384
    doc_stride: int = 128
    max_query_length: int = 64
    n_best_size: int = 20
    max_answer_length: int = 30
    version_2_with_negative: bool = False
    null_score_diff_threshold: float = 0.0

    def build_head(self, encoder: Encoder) -> Head:
        return TokenHead(encoder.config.hidden_size, 2, self.max_seq_length, 0.0, SCOPE)

    def windows(self, first: Pieces, second: Pieces, vocabulary: Vocabulary) -> Features:
        question = first.ids[:, : self.max_query_length]
        return passages.slide(question, second, self.max_seq_length, self.doc_stride, vocabulary)

    def targets(self, examples: Sequence[Example], windows: Features) -> Features:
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

    def losses(self, outputs: Tensors, batch: Tensors) -> dict[str, tf.Tensor]:
        logits = tf.linalg.matrix_transpose(outputs["logits"])
        return {"label": tf.nn.sparse_softmax_cross_entropy_with_logits(batch["label_ids"], logits)}

    def soft_losses(self, outputs: Tensors, batch: Tensors, temperature: float) -> tf.Tensor:
        found, wanted = map(tf.linalg.matrix_transpose, (outputs["logits"], batch["teacher"]))
        return tf.reduce_mean(divergence(found, wanted, temperature), axis=1)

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
            "score": tf.where(valid, start_logits + end_logits, NEVER),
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
            answers = {
                "probability": tf.exp(tf.where(is_null, odds, 0.0) - total),
                "null_odds": odds,
            }
        text = passages.excerpts(windows, tf.range(count), start, end)
        return {"answer": text, "start": start, "end": end, **answers}

    def n_best(
        self, examples: Sequence[Example], outputs: Tensors, windows: Features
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
                if len(texts) == self.n_best_size or own["score"][n] == NEVER:
                    break
                text = (example.pair or "")[own["start"][n] : own["end"][n]]
                texts.setdefault(text, (own["start_logit"][n], own["end_logit"][n]))
            if self.version_2_with_negative:
                texts[""] = min(nulls[first:last], key=sum)
            ranked = sorted(texts.items(), key=lambda item: -sum(item[1])) or [("", (0.0, 0.0))]
            if len(ranked) > self.n_best_size and ranked[-1][0]:
                ranked.pop()  # "No answer" has taken a place. Otherwise it is added to the list.
            shares = tf.nn.softmax(np.array([sum(logits) for _, logits in ranked], float)).numpy()
            lists.append(
                [
                    {
                        "text": text,
                        "probability": share,
                        "start_logit": float(a),
                        "end_logit": float(b),
                    }
                    for (text, (a, b)), share in zip(ranked, shares.tolist(), strict=True)
                ]
            )
        return lists

    def score(self, examples: Sequence[Example], answers: Arrays) -> dict[str, float]:
        return self._scored(examples, answers["answer"])

    def _scored(self, examples: Sequence[Example], texts: Any) -> dict[str, float]:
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

    def review(self, examples: Sequence[Example], answers: Arrays) -> Review:
        rows = zip(examples, answers["answer"], answers["probability"], strict=True)
        return Review(
            [
                Mistake(example, example.spans[0].label if example.spans else "", text, probability)
                for example, text, probability in rows
                if not self._scored([example], [text])["exact_match"]
            ]
        )

    def table(self, answers: Arrays) -> Table:
        names = ["answer", "start", "end", "probability"]
        return names, [list(row) for row in zip(*(answers[name] for name in names), strict=True)]


def _spaced(text: str) -> str:
    """The scorers count words, so Chinese characters become words, and their punctuation goes."""
    if not any(map(is_ideograph, text)):
        return text
    alone = (kind_of(c) is Kind.ALONE and not c.isascii() for c in text)
    parts = (
        (f" {c} " if is_ideograph(c) else " ") if a else c for c, a in zip(text, alone, strict=True)
    )
    return "".join(parts)
