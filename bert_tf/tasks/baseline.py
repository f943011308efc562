"""What a classifier must beat: a linear model on TF-IDF, and one answer for every text.

A large training set is sampled, so that the cost has a bound.
"""

import random
import warnings
from typing import Any

import numpy as np

from bert_tf.tasks.task import Examples
from bert_tf.text.scripts import WORD

MOST_ROWS = 20_000
_MOST_CHARACTERS = 2000
_MOST_FEATURES = 50_000
_MOST_LINEAR_CLASSES = 100  # With more classes, the nearest rows vote instead.
_NEIGHBOURS = 5


def sample(examples: Examples, most: int = MOST_ROWS) -> Examples:
    chosen = set(random.Random(0).sample(range(len(examples)), min(most, len(examples))))
    return [example for number, example in enumerate(examples) if number in chosen]


def features(train: Examples, new: Examples) -> tuple[Any, Any]:
    """TF-IDF of words and word pairs, or in Chinese of characters.

    Each of a pair's texts has its own features, and there are more for what the two share.
    """
    from scipy import sparse
    from sklearn.feature_extraction.text import TfidfVectorizer

    def texts(examples: Examples) -> list[str]:
        chosen = [example.text for example in examples]
        if train[0].pair is not None:
            chosen += [example.pair or "" for example in examples]
        # The mark makes the first word, which often tells the class, a feature of its own.
        return [f"^ {text[:_MOST_CHARACTERS]}" for text in chosen]

    def joined(rows: Any) -> Any:
        if train[0].pair is None:
            return rows
        first, second = rows[: rows.shape[0] // 2], rows[rows.shape[0] // 2 :]
        shared = first.multiply(second)
        return sparse.hstack([first, second, shared, shared.sum(axis=1).A], "csr")

    vectorizer = TfidfVectorizer(
        token_pattern=WORD.pattern,
        ngram_range=(1, 2),
        max_features=_MOST_FEATURES,
        sublinear_tf=True,
    )
    return joined(vectorizer.fit_transform(texts(train))), joined(vectorizer.transform(texts(new)))


def class_probabilities(known: Any, true: np.ndarray, new: Any, classes: int) -> np.ndarray:
    from scipy import sparse

    if classes > _MOST_LINEAR_CLASSES:
        marks = sparse.eye(classes, format="csr")[true]
        return _votes(known, marks, new)
    found = np.zeros((new.shape[0], classes))
    found[:, np.unique(true)] = _logistic(known, true, new)
    return found


def label_probabilities(known: Any, marks: np.ndarray, new: Any) -> np.ndarray:
    from scipy import sparse

    if marks.shape[1] > _MOST_LINEAR_CLASSES:
        return _votes(known, sparse.csr_matrix(marks), new)
    columns = []
    for has_label in marks.T:
        if has_label.any():
            columns.append(_logistic(known, has_label, new)[:, -1])
        else:
            columns.append(np.zeros(new.shape[0]))
    return np.transpose(columns)


def numbers(known: Any, true: np.ndarray, new: Any) -> np.ndarray:
    from sklearn.linear_model import Ridge

    return Ridge().fit(known, true).predict(new)


def _logistic(known: Any, true: np.ndarray, new: Any) -> np.ndarray:
    """A column for each class that occurs."""
    from sklearn.linear_model import LogisticRegression

    if np.ptp(true) == 0:
        return np.ones((new.shape[0], 1))
    model = LogisticRegression(C=30, class_weight="balanced", solver="newton-cg", max_iter=20)
    with warnings.catch_warnings(action="ignore"):  # Of convergence, and of rare classes.
        return model.fit(known, true).predict_proba(new)


def _votes(known: Any, marks: Any, new: Any) -> np.ndarray:
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    index = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, known.shape[0]), metric="cosine")
    with config_context(working_memory=64):
        near = index.fit(known).kneighbors_graph(new, mode="distance")
    near.data = 1 / (near.data + 1e-3)
    return (normalize(near, "l1") @ marks).toarray()
