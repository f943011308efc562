"""What a batch is, how it is divided, and how it reaches the devices."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

Batch = dict[str, Any]  # Arrays by feature: NumPy's, TensorFlow's or JAX's.
WEIGHTS = "_weights"  # The losses named X and X/Y are weighted by the feature X_weights.


class BatchLayout(NamedTuple):
    """How a global batch is divided. A replica's groups have their gradients accumulated."""

    replicas: int
    groups: int
    windows: int

    @property
    def size(self) -> int:
        return self.replicas * self.groups * self.windows


class Host(NamedTuple):
    """A process that feeds some of the replicas. `tf.distribute.InputContext` has these fields."""

    num_input_pipelines: int = 1  # How many hosts there are.
    input_pipeline_id: int = 0
    num_replicas_in_sync: int = 1  # On all hosts together.


# Gives a host, for each step, one batch for each of its replicas. TensorFlow's steps need them as
# a `tf.data.Dataset`. JAX's also take any iterable of NumPy batches.
Feed = Callable[[Host], Any]


def as_arrays(batches: Any) -> Iterator[Batch]:
    """What a feed has given, as NumPy batches."""
    if hasattr(batches, "as_numpy_iterator"):
        return batches.as_numpy_iterator()
    return iter(batches)
