"""Moves token vectors between the grid that attention needs and the list that the rest uses."""

from collections.abc import Mapping

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.model.layers import MASKED_SCORE

_STEP = 16  # Of N in training. Kernels are made anew for each size, so there must be few.


class TokenLayout:
    """Where the N computed tokens lie in a grid of R rows and T columns.

    With `skip_padding` these are the real tokens, so N changes from batch to batch. Otherwise they
    are all R × T, and shapes stay static, as XLA needs.

    Training without padding is `lean`: no compiler fuses its ops, so it takes ways of its own that
    pass over memory less often. They give the same gradients.
    """

    def __init__(
        self, inputs: Mapping[str, Tensor], skip_padding: bool, trains: bool = False
    ) -> None:
        self.inputs = inputs
        self.skip_padding = skip_padding
        self.lean = skip_padding and trains
        input_mask = inputs["input_mask"]
        self._shape = ops.shape(input_mask)
        self._places = self._ranks = None
        if skip_padding:  # Only TensorFlow lets shapes vary.
            self._places, self._ranks = native.real_places(input_mask, _STEP if trains else 1)
        together = input_mask[:, None, :, None] == input_mask[:, None, None, :]
        self.attention_bias = ops.where(together, 0.0, MASKED_SCORE)  # [R, 1, T, T]

    def to_list(self, grid: Tensor, *axes: int) -> Tensor:
        """[R, T, ...] to [N, *axes]."""
        flat = ops.reshape(grid, [-1, *axes])
        if self.lean and len(axes) == 1:
            return native.lean.moved(flat, self._places, self._ranks)
        return flat if self._places is None else native.gather(flat, self._places)

    def to_grid(self, tokens: Tensor, *axes: int) -> Tensor:
        """[N, H] to [R, T, H], or with H split into `axes`."""
        if self.lean and len(tokens.shape) == 2:
            flat = native.lean.moved(tokens, self._ranks, self._places)
        else:
            flat = tokens if self._ranks is None else native.gather(tokens, self._ranks)
        return ops.reshape(flat, [*self._shape, *(axes or tokens.shape[1:])])

    def seen_from(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """For W places in the flattened grid: the ranks of their rows, and the bias, [W, T]."""
        width = self._shape[1]
        row = places[:, None] // width * width + ops.arange(width)
        return self.rank(row), native.gather(ops.reshape(self.attention_bias, [-1, width]), places)

    def rank(self, places: Tensor) -> Tensor:
        """Turns places in the flattened grid into places in the list."""
        return places if self._ranks is None else native.gather(self._ranks, places)


def unpacked(batch: dict[str, Tensor]) -> dict[str, Tensor]:
    """What `packing.pack` gives, but with every window left in a row of its own."""
    zeros = ops.zeros_like(batch["input_ids"])
    height, width = ops.shape(zeros)[-2:]
    positions = zeros + ops.arange(width, dtype="int32")
    places = positions + width * ops.arange(height, dtype="int32")[:, None]
    return batch | {"position_ids": positions, "places": places, "is_real": batch["input_mask"]}
