"""Finds the rows that are nearly equal."""

import numpy as np

from bert_tf import progress
from bert_tf.search.contents import ROW, Contents
from bert_tf.tasks import retrieval

NEIGHBOURS = 10  # Of each row. Listing every pair among many copies would take their square.


def near_equal(contents: Contents, lowest: float) -> list[tuple[float, int, int]]:
    """The cosine and the two row numbers of each pair, the most alike first.

    A long row counts as the mean of its passages, so one shared paragraph makes no duplicate.
    """
    numbers = contents.numbers
    row_of = np.searchsorted(numbers, contents.passages[ROW])
    means = np.zeros((len(numbers), contents.vectors.shape[1]), np.float32)
    np.add.at(means, row_of, contents.vectors)
    means = retrieval.unit(means)
    pairs = {}
    exact = None if contents.graph else retrieval.nearest(means, means, NEIGHBOURS + 1)
    with progress.bar("Comparing", len(means), "rows", transient=True) as bar:
        for row, vector in enumerate(means):
            if exact is None:
                near = row_of[contents.best(vector, NEIGHBOURS + 1).places]
            else:
                near = exact[row][exact[row] >= 0]
            for other, cosine in zip(near.tolist(), (means[near] @ vector).tolist(), strict=True):
                if other != row and cosine >= lowest - 1e-6:  # Equal texts may round to below 1.
                    pairs[min(row, other), max(row, other)] = min(cosine, 1.0)
            bar.update()
    order = sorted(pairs, key=lambda pair: (-round(pairs[pair], 5), pair))
    return [(pairs[a, b], int(numbers[a]), int(numbers[b])) for a, b in order]
