"""A cross-encoder, which reads a query and a passage together."""

from collections.abc import Sequence

import numpy as np

from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference import cuts, loading
from bert_tf.inference.relevance import Relevance
from bert_tf.readers.example import Example


class Reranker:
    """Any model that `predict` takes, if it gives a pair of texts a score or a yes."""

    def __init__(self, model: str, engine: str = "auto") -> None:
        self.name = model
        self.predictor = loading.open_model(ModelOptions(init_checkpoint=model), engine=engine)
        self._relevance = Relevance(self.predictor.task, model)

    def __call__(self, query: str, passages: Sequence[str], query_count: int = 1) -> np.ndarray:
        """`query_count` is how many such calls the whole job has."""
        pairs = [Example(query, passage) for passage in passages]
        self.predictor.expect(pairs, times=query_count)
        return self._relevance.of(self.predictor.answer(pairs))

    def count_cut(self, query: str, passages: Sequence[str]) -> int:
        """How many of the passages do not fit the model beside the query."""
        return cuts.count(self.predictor, [Example(query, passage) for passage in passages])
