"""How well a passage answers a query, by a model that gives a pair of texts a score or a yes."""

from collections.abc import Sequence

import numpy as np

from bert_tf.errors import UserError
from bert_tf.inference.networks import Arrays
from bert_tf.tasks.task import Task

_YES = {"1", "1.0", "true", "yes", "relevant", "match", "duplicate", "positive", "entailment"}


class Relevance:
    def __init__(self, task: Task, model: str) -> None:
        if not task.classifies or task.takes_pairs is False or task.number_columns:
            raise UserError(
                f"{model} does not score pairs of texts, so it cannot rerank. Name a cross-encoder "
                "such as cross-encoder/ms-marco-MiniLM-L6-v2, or a run_classifier run on pairs."
            )
        labels = task.record().settings.get("labels")
        self._yes = _place_of_yes(labels, model) if labels else None
        self.is_probability = bool(labels)

    def of(self, answers: Arrays) -> np.ndarray:
        return answers["score"] if self._yes is None else answers["probabilities"][:, self._yes]


def _place_of_yes(labels: Sequence[str], model: str) -> int:
    if len(labels) == 1:
        return 0
    places = [place for place, label in enumerate(labels) if label.lower() in _YES]
    # Among 0, 1 and 2, the label 1 does not mean yes.
    are_grades = len(labels) > 2 and all(label[0].isdecimal() for label in labels)
    if len(places) != 1 or are_grades:
        raise UserError(
            f"{model} has the labels {', '.join(labels):.200}, and it is unclear which means a "
            "good answer. Train it with the labels 0 and 1, or on scores."
        )
    return places[0]
