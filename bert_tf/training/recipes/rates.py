"""A factor on the learning rate of each weight, by its layer and the step."""

import re

from keras import ops

from bert_tf.backends import Tensor
from bert_tf.training.recipes.options import RateOptions


def height(name: str, layers: int) -> int:
    """0 for the embeddings, 1 to `layers` for the blocks, and one more for all above them."""
    block = re.match(r"bert/encoder/layer_(\d+)/", name)
    if block:
        return int(block[1]) + 1
    return 0 if name.startswith("bert/embeddings/") else layers + 1


def is_frozen(name: str, layers: int, options: RateOptions) -> bool:
    return options.freeze_layers is not None and height(name, layers) <= options.freeze_layers


def rate_factor(
    name: str, step: Tensor, *, layers: int, steps: int, options: RateOptions
) -> Tensor | float:
    depth = layers + 1 - height(name, layers)
    factor = options.layer_lr_decay**depth
    if not options.gradual_unfreezing:
        return factor
    # Layers join from the top at even intervals, and the lowest joins halfway through the run.
    frozen = -1 if options.freeze_layers is None else options.freeze_layers
    deepest = max(1, layers - frozen)
    return ops.where(step >= depth * steps // (2 * deepest), factor, 0.0)
