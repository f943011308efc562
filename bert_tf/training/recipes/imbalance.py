"""Help for rare classes. Labels are class numbers, [W], or a mark for each label, [W, C]."""

import numpy as np
from keras import ops

from bert_tf.backends import Tensor
from bert_tf.tasks.objective import Tensors
from bert_tf.text.windows import Features, select
from bert_tf.training.recipes.options import ImbalanceOptions
from bert_tf.training.trainer import Losses


def evened(windows: Features, options: ImbalanceOptions, seed: int) -> Features:
    if options.resample:
        windows = resampled(windows, options.resample, seed)
    return balanced(windows) if options.class_weights else windows


def balanced(windows: Features) -> Features:
    """Gives every class the same total weight. With several labels, each one's yes and no."""
    from sklearn.utils.class_weight import compute_sample_weight

    labels = windows["label_ids"]
    weights = np.apply_along_axis(
        lambda column: compute_sample_weight("balanced", column), 0, labels
    )
    return windows | {"label_weights": weights.astype(np.float32)}


def resampled(windows: Features, direction: str, seed: int) -> Features:
    """As many windows of each class as of the largest, or the smallest.

    A window with several labels counts for its rarest, and those with none are a class too.
    """
    classes = windows["label_ids"]
    rng = np.random.default_rng(seed)
    if classes.ndim == 2:
        rarest = np.where(classes, classes.sum(axis=0), np.inf).argmin(axis=1)
        classes = np.where(classes.any(axis=1), rarest, -1)
    members = [rng.permutation(np.flatnonzero(classes == n)) for n in np.unique(classes)]
    sizes = [len(rows) for rows in members]
    size = max(sizes) if direction == "over" else min(sizes)
    chosen = np.sort(np.concatenate([np.resize(rows, size) for rows in members]))
    return select(windows, chosen)


def focal(losses: Losses, gamma: float) -> Losses:
    """Multiplies the loss by (1 - p) ** gamma. The loss is -log p, so p follows from it."""

    def discounted(outputs: Tensors, batch: Tensors) -> dict[str, Tensor]:
        loss = losses(outputs, batch)["label"]
        return {"label": ops.maximum(-ops.expm1(-loss), 1e-7) ** gamma * loss}

    return discounted
