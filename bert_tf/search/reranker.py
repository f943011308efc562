"""A cross-encoder, which reads a query and a passage together."""

from collections.abc import Sequence

import numpy as np

from bert_tf.checkpoints.learned_rows import LearnedRows
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.inference.opening import open_model
from bert_tf.readers.example import Example
from bert_tf.runtime.options import DeviceOptions

_YES = {"1", "1.0", "true", "yes", "relevant", "match", "duplicate", "positive", "entailment"}


class Reranker:
    """Any model that `predict` takes, if it gives a pair of texts a score or a yes."""

    def __init__(self, model: str, engine: str = "auto") -> None:
        self.name = model
        options = ModelOptions(init_checkpoint=model)
        self._predictor = open_model(options, {}, DeviceOptions(), engine)[0]
        task, sample = self._predictor.task, dict[str, np.ndarray]()
        if task.takes_pairs is not False and not task.number_columns:
            sample = self._predictor.answer([Example("a", "b")], 1)
        if not sample.keys() & {"probabilities", "score"} or "answer" in sample:
            raise UserError(
                f"{model} does not score pairs of texts, so it cannot rerank. Name a cross-encoder "
                "such as cross-encoder/ms-marco-MiniLM-L6-v2, or a run_classifier run on pairs."
            )
        labels = list(sample["labels"][0]) if "labels" in sample else []
        yes = [n for n, label in enumerate(labels) if len(labels) == 1 or label.lower() in _YES]
        are_numbered = len(labels) > 2 and all(label[0].isdecimal() for label in labels)
        if labels and (len(yes) != 1 or are_numbered):  # Among 0, 1 and 2, 1 is no yes.
            raise UserError(
                f"{model} has the labels {', '.join(labels):.200}, and it is unclear which means a "
                "good answer. Train it with the labels 0 and 1, or on scores."
            )
        self._yes = yes[0] if yes else None

    def __call__(self, query: str, passages: Sequence[str]) -> np.ndarray:
        answers = self._predictor.answer([Example(query, passage) for passage in passages], 32)
        return answers["score"] if self._yes is None else answers["probabilities"][:, self._yes]

    def learned_among(self, pairs: Sequence[Example]) -> LearnedRows:
        return self._predictor.learned_among(pairs)

    def count_cut(self, query: str, passages: Sequence[str]) -> int:
        """How many of the passages do not fit the model beside the query."""
        model = self._predictor
        limit = model.task.max_input_length
        if limit is None:
            return 0
        markers = 2 + model.tokenizer.vocabulary.markers.separators
        room = limit - markers - model.count_pieces(query)
        return sum(model.count_pieces(passage) > room for passage in passages)
