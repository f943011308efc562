"""A cross-encoder, which reads a query and a passage together."""

from collections.abc import Sequence

import numpy as np

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference import cuts, loading
from bert_tf.readers.example import Example

_YES = {"1", "1.0", "true", "yes", "relevant", "match", "duplicate", "positive", "entailment"}


class Reranker:
    """Any model that `predict` takes, if it gives a pair of texts a score or a yes."""

    def __init__(self, model: str, engine: str = "auto") -> None:
        self.name = model
        self.predictor = loading.open_model(ModelOptions(init_checkpoint=model), engine=engine)
        task = self.predictor.task
        if not task.classifies or task.takes_pairs is False or task.number_columns:
            raise UserError(
                f"{model} does not score pairs of texts, so it cannot rerank. Name a cross-encoder "
                "such as cross-encoder/ms-marco-MiniLM-L6-v2, or a run_classifier run on pairs."
            )
        labels = task.record().settings.get("labels")
        self._yes = _place_of_yes(labels, model) if labels else None

    def __call__(self, query: str, passages: Sequence[str], query_count: int = 1) -> np.ndarray:
        """`query_count` is how many such calls the whole job has."""
        pairs = [Example(query, passage) for passage in passages]
        self.predictor.expect(pairs, times=query_count)
        answers = self.predictor.answer(pairs)
        return answers["score"] if self._yes is None else answers["probabilities"][:, self._yes]

    def count_cut(self, query: str, passages: Sequence[str]) -> int:
        """How many of the passages do not fit the model beside the query."""
        return cuts.count(self.predictor, [Example(query, passage) for passage in passages])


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
