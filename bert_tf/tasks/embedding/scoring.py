"""Scores vectors: by what each text finds among the held-out ones, or against pairs' scores."""

import dataclasses

import numpy as np

from bert_tf.tasks import retrieval
from bert_tf.tasks.embedding.relations import Relations
from bert_tf.tasks.embedding.task import ScoredPairs, Similarity
from bert_tf.tasks.review import Mistake, Review, RowScores, share
from bert_tf.tasks.scoring import Scoring, correlations
from bert_tf.tasks.task import Arrays, Examples

_SHOWN_CHARACTERS = 300


class RankingScoring(Scoring[Similarity]):
    answers_untrained = True
    metrics = retrieval.METRICS

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        relations = Relations(examples)
        _, is_right = relations.search(answers["embedding"])
        counts = relations.answer_counts
        return retrieval.ranking_scores(is_right[counts > 0], counts[counts > 0])

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        relations = Relations(examples)
        _, is_right = relations.search(answers["embedding"])
        return RowScores(self.metrics[0], is_right[relations.answer_counts > 0, 0].astype(float))

    def review(self, examples: Examples, answers: Arrays) -> Review:
        relations = Relations(examples)
        vectors = retrieval.unit(answers["embedding"])
        found, is_right = relations.search(vectors)
        cosines = np.sum(vectors[relations.rows[:, 0]] * vectors[found[:, 0]], axis=1)
        is_wrong = ~is_right[:, 0] & (relations.answer_counts > 0)
        mistakes = [
            Mistake(
                dataclasses.replace(example, pair=None),
                str(example.pair or example.label)[:_SHOWN_CHARACTERS],
                relations.texts[found[number, 0]].text[:_SHOWN_CHARACTERS],
                float(cosines[number]),
            )
            for number, example in enumerate(examples)
            if is_wrong[number]
        ]
        asked = int(np.sum(relations.answer_counts > 0))
        what = "another of their class" if relations.has_classes else "their answer"
        summary = (
            f"{share(asked - len(mistakes), asked, 'texts')} find {what} first, among "
            f"{relations.is_candidate.sum():,} held-out texts."
        )
        return Review(mistakes, measure="cosine", summary=summary)


class ScoredPairsScoring(Scoring[ScoredPairs]):
    unit = "pairs"
    answers_untrained = True
    metrics = ("spearman", "pearson")

    def score(self, examples: Examples, answers: Arrays) -> dict[str, float]:
        wanted = self.task.wanted_cosines(examples)
        return correlations(wanted.tolist(), _cosines(examples, answers))

    def row_scores(self, examples: Examples, answers: Arrays) -> RowScores:
        errors = np.abs(_cosines(examples, answers) - self.task.wanted_cosines(examples))
        return RowScores("mean absolute error", errors.astype(float), is_error=True)

    def review(self, examples: Examples, answers: Arrays) -> Review:
        rows = zip(
            examples, self.task.wanted_cosines(examples), _cosines(examples, answers), strict=True
        )
        mistakes = [
            Mistake(example, f"{wanted:.2f}", f"{found:.2f}", float(abs(wanted - found)))
            for example, wanted, found in rows
        ]
        spearman = self.score(examples, answers)["spearman"]
        summary = f"The cosines follow the pairs' scores with a rank correlation of {spearman:.3f}."
        return Review(mistakes, measure="error", summary=summary)


def similarity_scoring(task: Similarity) -> Scoring:
    return ScoredPairsScoring(task) if isinstance(task, ScoredPairs) else RankingScoring(task)


def _cosines(examples: Examples, answers: Arrays) -> np.ndarray:
    vectors = retrieval.unit(answers["embedding"])
    rows = Relations(examples).rows
    return np.sum(vectors[rows[:, 0]] * vectors[rows[:, 1]], axis=1)
