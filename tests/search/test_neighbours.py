import sys

import numpy as np
import pytest

from bert_tf import UserError, storage
from bert_tf.readers.documents import Documents
from bert_tf.search import duplicates, neighbours, store
from bert_tf.search.contents import ROW, Contents
from bert_tf.tasks.retrieval import unit

VECTORS = unit(np.random.default_rng(0).normal(size=(1500, 24)).astype("f"))
MODEL = {"name": "numbers", "pooling": "mean", "weights": "0"}


class Numbers:
    """A text is the number of its vector."""

    def __call__(self, texts):
        return VECTORS[list(map(int, texts))]

    def passages(self, text):
        return [(0, len(text))]


def documents(ids, texts):
    return Documents({"text": list(map(str, texts)), "id": list(map(str, ids))}, id_column="id")


def reopened(contents, folder):
    store.create(str(folder), contents, MODEL, lambda path: storage.write_text(path, ""))
    return store.read(str(folder))[1]


@pytest.fixture
def large(monkeypatch, tmp_path):
    monkeypatch.setattr(neighbours, "EXACT_LIMIT", 500)
    return reopened(Contents.of(documents(range(1000), range(1000)), Numbers()), tmp_path / "a")


def recall(contents):
    queries = VECTORS[-50:]
    exact = np.argsort(-queries @ contents.vectors.T)[:, :10]
    return np.mean(
        [np.isin(contents.best(q, 10).places, e) for q, e in zip(queries, exact, strict=True)]
    )


def test_the_graph_follows_changes(large, tmp_path):
    changed = large.without([str(n) for n in range(0, 1000, 4)])
    changed = changed.with_rows(documents(range(900, 1200), range(1100, 1400)), Numbers())
    changed = reopened(changed.with_rows(documents(["copy"], [1]), Numbers()), tmp_path / "b")
    for contents in (large, changed):
        assert contents.graph
        assert recall(contents) > 0.99
    found = changed.best(VECTORS[1101], 1)
    assert (changed.passages[ROW, found.places], found.scores) == ([901], pytest.approx([1]))
    assert duplicates.near_equal(changed, 0.99) == [(pytest.approx(1), 1, changed.by_id["copy"])]
    assert large.without([str(n) for n in range(600)]).graph is None


def test_without_usearch_the_search_is_exact(large, tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "usearch", None)
    contents = store.read(str(tmp_path / "a"))[1]
    assert (contents.graph, recall(contents)) == (None, 1)
    assert "pip install usearch" in caplog.text


def test_a_change_checks_the_files_that_are_too_large_to_check_at_each_opening(
    large, tmp_path, monkeypatch
):
    monkeypatch.setattr(store, "CHECKED_BYTES", 0)
    with open(next(tmp_path.glob("a/data-*/vectors.npy")), "r+b") as file:
        file.seek(999)
        file.write(b"damage")
    stored, _ = store.read(str(tmp_path / "a"))
    with pytest.raises(UserError, match=r"vectors\.npy is missing or damaged"):
        stored.check()
