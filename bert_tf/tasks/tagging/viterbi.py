"""Decodes a conditional random field. Axes: N tokens of all windows, W windows, C classes."""

from collections.abc import Callable

import numpy as np

from bert_tf.tasks.numerics import log_sum_exp, softmax


def decode(
    logits: np.ndarray, transitions: np.ndarray, row_splits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best path's class of each token, [N], and each class's probability over all paths.

    `transitions[w, a, b]` scores class b after class a. All windows advance together.
    """
    firsts, lasts = row_splits[:-1], row_splits[1:] - 1
    lengths = lasts - firsts + 1
    # For each position, the windows that reach it.
    reaching = [np.flatnonzero(lengths > position) for position in range(lengths.max())]

    def walk(
        starts: np.ndarray, step: int, moves: np.ndarray, reduce: Callable[..., np.ndarray]
    ) -> np.ndarray:
        """The best, or the sum, of the paths that end in each class at each token: [N, C]."""
        scores = logits.copy()
        for position, rows in enumerate(reaching[1:], 1):
            places = starts[rows] + step * position
            scores[places] += reduce(scores[places - step, :, None] + moves[rows], axis=1)
        return scores

    best = walk(firsts, 1, transitions, np.max)
    classes = best.argmax(axis=1)  # Right for each window's last token. The others follow from it.
    for position, rows in enumerate(reaching[1:], 1):
        places = lasts[rows] - position
        onward = transitions[rows, :, classes[places + 1]]
        classes[places] = (best[places] + onward).argmax(axis=1)

    before = walk(firsts, 1, transitions, log_sum_exp)
    after = walk(lasts, -1, transitions.swapaxes(1, 2), log_sum_exp)
    return classes, softmax(before + after - logits)
