"""Scores a tagger with seqeval, on the answers that raw text gets."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from bert_tf.readers import tags
from bert_tf.readers.example import Example, Span
from bert_tf.tasks import review
from bert_tf.tasks.scoring import Scoring
from bert_tf.tasks.tagging import joined_words, special_tags
from bert_tf.tasks.tagging.task import Tagging, entities_in
from bert_tf.tasks.task import Arrays, Examples

TagRows = list[list[str]]  # A tag for each word of each sentence.


class TaggingScoring(Scoring[Tagging]):
    unit = "sentences"
    metrics = ("f1", "precision", "recall", "accuracy")

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        from seqeval import metrics
        from seqeval.metrics.sequence_labeling import precision_recall_fscore_support as scorer

        true, found = self._true_and_found(self._to_score(examples, answers), answers)
        precision, recall, f1, _ = scorer(true, found, average="micro", zero_division=0)
        accuracy = metrics.accuracy_score(true, found)
        return {"f1": f1, "precision": precision, "recall": recall, "accuracy": accuracy}

    def review(self, examples: Examples, answers: Arrays) -> review.Review:
        from seqeval import metrics

        scored = self._to_score(examples, answers)
        true, found = self._true_and_found(scored, answers)
        true_kinds, found_kinds = _kinds(true), _kinds(found)
        report = {}
        if {*true_kinds, *found_kinds} - {"O"}:
            report = metrics.classification_report(true, found, output_dict=True, zero_division=0)
        classes = {name: list(row.values()) for name, row in report.items() if " avg" not in name}

        wanted, marked = _entities(scored, true), _entities(scored, found)
        pairs = list(zip(map(set, wanted), map(set, marked), strict=True))
        mistakes = review.mistakes(
            examples,
            list(map(_shown, scored, wanted)),
            list(map(_shown, scored, marked)),
            answers["probability"],
            ({span.label for span in right ^ given} for right, given in pairs),
            [sorted(span.start for span in right ^ given) for right, given in pairs],
        )
        # Accuracy counts whole tags, so the matrix does too.
        tagged = [[tag for row in rows for tag in row] for rows in (true, found)]
        counted = tagged if self.task.scheme.has_entities else (true_kinds, found_kinds)
        hits = sum(len(right & given) for right, given in pairs)
        only_answer = review.only_answer(true_kinds, found_kinds)
        return review.Review(
            mistakes,
            classes,
            review.confusion(counted[0], counted[1], "words"),
            summary=self._summary(hits, sum(map(len, wanted)), sum(map(len, marked))),
            unit="entities" if self.task.scheme.has_entities else "words",
            only_answer=only_answer.replace("“O”", "no entity"),
        )

    def with_labels(self, labels: Sequence[str], answers: Arrays) -> tuple[Tagging, Arrays]:
        known = {*self.task.labels, *special_tags.among(labels)}
        more = [tag for tag in labels if tag not in known and not self._has(tag)]
        return dataclasses.replace(self.task, labels=[*self.task.labels, *more]), answers

    def knows(self, examples: Examples) -> np.ndarray:
        rows = (example.spans or () for example in examples)
        return np.array([all(self._has(word.label) for word in row if word.label) for row in rows])

    def _has(self, tag: str) -> bool:
        return tags.parse(tag) in self.task.scheme.by_role

    def _summary(self, hits: int, wanted: int, marked: int) -> str:
        if not self.task.scheme.has_entities:
            return f"The model tags {review.share(hits, wanted, 'words')} correctly."
        return (
            f"The model finds {review.share(hits, wanted, 'entities')}, and marks "
            f"{marked - hits:,} wrong ones. F1, precision and recall count whole entities, and "
            "accuracy counts words."
        )

    def _to_score(self, examples: Examples, answers: Arrays) -> Examples:
        """The examples, with the words by which the answers are judged."""
        examples = self.task.inputs(examples)
        if not (self.task.splits_words and self.task.scheme.has_entities):
            return examples
        return list(map(joined_words.cut_at, examples, entities_in(answers)))

    def _true_and_found(self, examples: Examples, answers: Arrays) -> tuple[TagRows, TagRows]:
        """As seqeval takes them: a part of speech is an entity of one word."""
        scheme = self.task.scheme
        classes = scheme.classes_in(examples)
        true = [
            [scheme.tags[classes[span.label][0]] for span in example.spans or ()]
            for example in examples
        ]
        found = self.task.word_tags(examples, answers)
        if scheme.has_entities:
            return [list(tags.to_bio(row)) for row in true], found
        return _as_entities(true), _as_entities(found)


def _as_entities(rows: Iterable[Sequence[str]]) -> TagRows:
    return [[tag if tag == "O" else f"B-{tag}" for tag in row] for row in rows]


def _kinds(rows: TagRows) -> list[str]:
    return [tags.parse(tag)[0] or "O" for row in rows for tag in row]


def _entities(examples: Examples, rows: TagRows) -> list[Sequence[Span]]:
    sentences = zip(examples, rows, strict=True)
    return [tags.entities(example.spans or (), row) for example, row in sentences]


def _shown(example: Example, spans: Sequence[Span]) -> str:
    return "; ".join(f"{example.text[span.start : span.end]} [{span.label}]" for span in spans)
