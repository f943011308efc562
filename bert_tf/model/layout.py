"""Moves token vectors between the grid that attention needs and the list that the rest uses."""

import tensorflow as tf

_MASKED = -10000.0  # The original's value.


class Layout:
    """Where the N computed tokens lie in a grid of R rows and T columns.

    With `skip_padding` these are the real tokens, so N changes from batch to batch. Otherwise
    they are all R × T, and shapes stay static, as XLA needs.
    """

    def __init__(self, input_mask: tf.Tensor, skip_padding: bool) -> None:
        self._shape = tf.shape(input_mask)
        self._places = self._ranks = None
        if skip_padding:
            real = tf.cast(tf.reshape(input_mask, [-1]) > 0, tf.int32)
            # One spare token gives the padding somewhere to point, even in an empty batch.
            self._places = tf.pad(tf.where(real)[:, 0], [[0, 1]])
            self._ranks = tf.where(real > 0, tf.cumsum(real) - 1, tf.reduce_sum(real))
        together = tf.equal(input_mask[:, None, :, None], input_mask[:, None, None, :])
        self.attention_bias = tf.where(together, 0.0, _MASKED)  # [R, 1, T, T]

    def to_list(self, grid: tf.Tensor) -> tf.Tensor:
        """[R, T, ...] to [N, ...]."""
        flat = tf.reshape(grid, [-1, *grid.shape[2:]])
        return flat if self._places is None else tf.gather(flat, self._places)

    def to_grid(self, tokens: tf.Tensor) -> tf.Tensor:
        """[N, H] to [R, T, H]."""
        flat = tokens if self._ranks is None else tf.gather(tokens, self._ranks)
        return tf.reshape(flat, [self._shape[0], self._shape[1], tokens.shape[-1]])

    def rank(self, places: tf.Tensor) -> tf.Tensor:
        """Turns places in the flattened grid into places in the list."""
        return places if self._ranks is None else tf.gather(self._ranks, places)
