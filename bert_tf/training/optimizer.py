"""Adam with weight decay as in Google's BERT code; LAMB; and Muon.

Keras's optimizers do not fit: they correct Adam's bias, and clip each replica's gradient before
the replicas' are summed.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.training import muon
from bert_tf.training.options import Schedule, TrainOptions

_BETA_1, _EPSILON = 0.9, 1e-6
_UNDECAYED = ("LayerNorm", "layer_norm", "bias")
# Given a weight's name and the step, a factor for its learning rate. Scaling its gradient would
# not do, since Adam cancels that.
RateFactor = Callable[[str, Tensor], Tensor | float]


def variable(initial: Tensor) -> keras.Variable:
    """State that gradients do not train."""
    return keras.Variable(initial, dtype="float32", trainable=False)


def rate_at(step: Tensor | int, last: Tensor | float, peak: float, schedule: Schedule) -> Tensor:
    """The learning rate rises from 0, then joins a line that falls from the peak to 0 at `last`.

    In Google's BERT code that line starts at step 0. With a shorter decay, the rate stays at its
    peak until the line starts.
    """
    done = ops.cast(step, "float32")
    rising = done / max(schedule.warmup_steps, 1)
    left = 1 - ops.minimum(done, last) / last
    falling = ops.minimum(left / max(schedule.decay_proportion, 1e-9), 1.0)
    return peak * ops.where(step < schedule.warmup_steps, rising, falling)


class _Step(NamedTuple):
    finite: Tensor  # If not, nothing moves.
    clip: Tensor
    rate: Tensor
    corrections: Tensor  # Of the bias of m, and of v.


def _update(
    weight: Tensor,
    m: Tensor,
    v: Tensor,
    gradient: Tensor,
    step: _Step,
    decay: Tensor,
    beta_2: float,
    uses_trust_ratio: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    moves = ops.cast(step.finite, "float32")
    gradient = ops.where(step.finite, gradient * step.clip, 0.0)
    m += moves * (1 - _BETA_1) * (gradient - m)
    v += moves * (1 - beta_2) * (ops.square(gradient) - v)
    change = m * step.corrections[0] / (ops.sqrt(v * step.corrections[1]) + _EPSILON)
    change += decay * weight
    if uses_trust_ratio:
        sizes = [ops.sqrt(ops.sum(values * values)) for values in (weight, change)]
        change *= ops.where(ops.minimum(*sizes) > 0, sizes[0] / sizes[1], 1.0)
    return weight - moves * step.rate * change, m, v


def _moved(weight: Tensor, direction: Tensor, step: _Step, decay: Tensor) -> Tensor:
    return weight - ops.cast(step.finite, "float32") * step.rate * (direction + decay * weight)


def _update_in_place(
    state: Sequence[Any], gradient: Tensor, step: _Step, decay: Tensor | None, beta_2: float
) -> None:
    """`_update` for Adam, with the back end's own kernel. It costs less to call than XLA."""
    rate = ops.where(step.finite, step.rate, 0.0)
    if decay is not None:
        state[0].assign_sub(native.read(state[0]) * (rate * decay))
    root = ops.sqrt(step.corrections[1])
    native.adam_in_place(
        state,
        gradient,
        ops.where(step.finite, step.clip, 0.0),
        rate * step.corrections[0] / root,
        [ops.where(step.finite, beta, 1.0) for beta in (_BETA_1, beta_2)],
        _EPSILON / root,
    )


# One pass over memory instead of ten, and one compilation for each shape of weight.
_fused_update = native.compiled(_update)


@native.compiled
def _with_rows(table: Tensor, rows: Tensor, new: Tensor, step: _Step, decay: Tensor) -> Tensor:
    """The other rows get what `_update` does without gradient and momentum."""
    decayed = table - ops.cast(step.finite, "float32") * step.rate * (decay * table)
    return ops.scatter_update(decayed, rows[:, None], new)


class Optimizer:
    """Every replica applies the same summed gradient to its own copy of the weights.

    A table in `used_rows` has gradients in those rows alone, so the others only decay.
    """

    def __init__(
        self,
        weights: Mapping[str, keras.Variable],
        options: TrainOptions,
        fuse: bool = True,
        used_rows: Mapping[str, np.ndarray] = {},
    ) -> None:
        self.weights = weights
        self.options = options
        # LAMB's trust ratio depends on the norm of the whole table.
        self._rows = {} if options.optimizer == "lamb" else used_rows
        self._is_in_place = fuse and options.optimizer != "lamb"
        self._update: Callable[..., Any] = _fused_update if fuse else _update
        self._by_muon = set(filter(muon.applies_to, weights if options.optimizer == "muon" else ()))
        # Muon's momentum is stored under Adam's name, which every reader of checkpoints skips.
        self.slots = {
            f"{name}/{slot}": variable(ops.zeros(weight.shape))
            for name, weight in weights.items()
            for slot in (("adam_m",) if name in self._by_muon else ("adam_m", "adam_v"))
        }

    def apply(
        self,
        gradients: Mapping[str, Tensor],
        rate: Tensor,
        done: Tensor,
        scale: Tensor,
        factor: RateFactor | None = None,
    ) -> Tensor:
        """Updates from gradients that are `scale` times too large. Returns their true norm."""
        is_lamb = self.options.optimizer == "lamb"
        beta_2 = self.options.adam_beta_2
        corrections = ops.ones([2])
        if self.options.adam_bias_correction or is_lamb:
            corrections /= 1 - ops.array([_BETA_1, beta_2]) ** ops.cast(done + 1, "float32")
        gradients = {
            name: native.gather(gradient, self._rows[name]) if name in self._rows else gradient
            for name, gradient in gradients.items()
        }
        norm = native.global_norm(list(gradients.values())) / scale
        clip = 1 / (scale * ops.maximum(norm, 1.0))
        step = _Step(ops.isfinite(norm), clip, rate, corrections)

        directions = self._muon_directions(gradients, step)
        for name, gradient in gradients.items():
            decays = not any(part in name for part in _UNDECAYED)
            decay = ops.array(self.options.weight_decay if decays else 0.0, "float32")
            own = step._replace(rate=rate * factor(name, done)) if factor else step
            if name in directions:
                weight = native.read(self.weights[name])
                self.weights[name].assign(_moved(weight, directions[name], own, decay))
                continue
            state = self.weights[name], self.slots[f"{name}/adam_m"], self.slots[f"{name}/adam_v"]
            if name in self._rows:
                self._update_rows(self._rows[name], state, gradient, own, decay)
                continue
            if self._is_in_place:
                _update_in_place(state, gradient, own, decay if decays else None, beta_2)
                continue
            old = map(native.read, state)
            new = self._update(*old, gradient, own, decay, beta_2, is_lamb and decays)
            for target, value in zip(state, new, strict=True):
                target.assign(value)
        return norm

    def _muon_directions(self, gradients: Mapping[str, Tensor], step: _Step) -> dict[str, Tensor]:
        """Updates the momenta, and looks ahead along them, as Nesterov's method does."""
        ahead = {}
        for name in filter(self._by_muon.__contains__, gradients):
            slot = self.slots[f"{name}/adam_m"]
            gradient = ops.where(step.finite, gradients[name] * step.clip, 0.0)
            momentum = ops.where(step.finite, muon.MOMENTUM, 1.0) * native.read(slot) + gradient
            slot.assign(momentum)
            ahead[name] = gradient + muon.MOMENTUM * momentum
        return muon.directions(ahead)

    def _update_rows(
        self, rows: np.ndarray, state: Sequence[Any], gradient: Tensor, step: _Step, decay: Tensor
    ) -> None:
        table = native.read(state[0])
        slots = state[1:]
        old = (native.gather(values, rows) for values in (table, *(s.value for s in slots)))
        new, *moments = self._update(*old, gradient, step, decay, self.options.adam_beta_2, False)
        state[0].assign(_with_rows(table, ops.array(rows), new, step, decay))
        for slot, values in zip(slots, moments, strict=True):
            native.assign_rows(slot, rows, values)


class LossScale:
    """Keeps float16 gradients in range: the scale halves on an overflow, and doubles after
    `CALM_STEPS` steps without one."""

    CALM_STEPS = 2000

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.value = variable(2.0**15 if enabled else 1.0)
        self.calm = variable(0.0)

    def update(self, finite: Tensor) -> Tensor:
        """Returns whether training can go on."""
        if not self.enabled:
            return finite
        calm = native.read(self.calm) + 1
        grow = calm >= self.CALM_STEPS
        value = native.read(self.value) * ops.where(finite, ops.where(grow, 2.0, 1.0), 0.5)
        self.calm.assign(ops.where(finite & ~grow, calm, 0.0))
        self.value.assign(value)
        return value >= 1
