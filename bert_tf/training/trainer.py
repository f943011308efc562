"""The training step, the same for every task and every back end and device."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.batching.batch_types import WEIGHTS, Batch, BatchLayout, Feed
from bert_tf.errors import UserError
from bert_tf.model.heads import TaskModel
from bert_tf.model.names import POOLER
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.objective import Objective, Tensors
from bert_tf.training.optimizer import LossScale, Optimizer, RateFactor, rate_at, variable
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.whole_batch import TwoPasses

Losses = Callable[[Tensors, Tensors], dict[str, Tensor]]


_SUMMED = ("bad_steps", "gradient_norm", "rate", "tokens", "operations")  # And then the losses.
_MOST_LOSSES = 8


class Tally(NamedTuple):
    """What some steps did."""

    loss: float  # The mean. NaN if a loss or a gradient was not finite.
    losses: Mapping[str, float]  # Its parts.
    gradient_norm: float  # The mean, before clipping.
    rate: float  # The mean learning rate.
    tokens: float  # Without padding.
    operations: float
    input_seconds: float | None  # Spent waiting for batches, where that can be seen.


class Gradients(NamedTuple):
    losses: Batch
    weights: Batch
    offset: Tensor | None = None


Differentiate = Callable[[Tensor | None], Gradients]  # Given an offset to the embeddings.


class Recipes(NamedTuple):
    """Changes to the plain step."""

    losses: Losses | None = None  # In place of the objective's.
    gradients: Callable[[Differentiate, Batch], Gradients] = lambda at, _: at(None)
    rate_factor: RateFactor | None = None
    frozen: Collection[str] = ()
    reads: Sequence[
        keras.Variable
    ] = ()  # Other variables that the step reads, such as a teacher's.
    added: Mapping[str, keras.Variable] = {}  # More to train, and to keep in checkpoints.
    after_update: Callable[[Batch], None] = lambda _: None  # Given what `added` was before it.
    reads_layers: bool = False  # Whether `losses` needs the blocks' outputs and attention.
    used_rows: Mapping[str, np.ndarray] = {}  # By table, the only rows that get gradients.


def batch_layout(options: TrainOptions, devices: Devices) -> BatchLayout:
    replicas, groups = devices.replicas, options.gradient_accumulation_steps
    windows, rest = divmod(options.train_batch_size, replicas * groups)
    if rest:
        raise UserError(
            f"--train_batch_size={options.train_batch_size} cannot be shared evenly by {replicas} "
            f"replicas × {groups} accumulation steps. Use a multiple of {replicas * groups}."
        )
    return BatchLayout(replicas, groups, windows)


class Trainer:
    """`feed` gives each replica its part of a batch, as groups whose gradients are summed."""

    def __init__(
        self,
        model: TaskModel,
        objective: Objective,
        feed: Feed,
        schedule: Schedule,
        options: TrainOptions,
        devices: Devices,
        recipes: Recipes = Recipes(),  # noqa: B008  It cannot change.
    ) -> None:
        self.model = model
        self.objective = objective
        self.schedule = schedule
        self.options = options
        self.devices = devices
        self.recipes = recipes
        self.weights = model.named_weights()
        every = {**self.weights, **recipes.added}
        self.trained = {name: w for name, w in every.items() if name not in recipes.frozen}
        with devices.scope():
            self.optimizer = Optimizer(
                self.trained, options, devices.fuses_updates, recipes.used_rows
            )
            self.scale = LossScale(devices.precision == "float16")
            self.global_step = devices.steps.counter()
            self._last_step = variable(float(schedule.steps))
            self._sums = variable(ops.zeros([len(_SUMMED) + _MOST_LOSSES]))
        self._loss_names: Sequence[str] = ()  # Known once the step is traced.
        self._losses = recipes.losses or objective.losses
        self._passes: TwoPasses | None = None
        if objective.spans_batch and devices.replicas * options.gradient_accumulation_steps > 1:
            self._passes = TwoPasses(model, self._losses, devices)
            self._losses = self._passes.losses
        self._gradients = devices.compile(self.gradients)
        used = [*self.state().values(), self.scale.value, self._last_step, self._sums]
        used += recipes.reads
        self.steps = devices.steps.Training(self.step, feed, used, self.global_step, devices)

    def state(self) -> dict[str, Any]:
        """All that a checkpoint holds. The data's order and dropout follow from the step."""
        state = {**self.weights, **self.recipes.added, **self.optimizer.slots}
        state["global_step"] = self.global_step
        if self.scale.enabled:
            state |= {"loss_scale/value": self.scale.value, "loss_scale/calm": self.scale.calm}
        return state

    def state_to_resume(self, stored: Collection[str]) -> dict[str, Any]:
        """What a checkpoint with these names must restore, beside the model's weights.

        Google's BERT code keeps no slots for an unused pooler, and float32 has no loss scale.
        """
        optional = (POOLER, "loss_scale/")
        return {
            name: variable
            for name, variable in self.state().items()
            if name not in self.weights and (name in stored or not name.startswith(optional))
        }

    def end_at(self, step: int) -> None:
        """Moves the step at which the learning rate reaches 0."""
        self._last_step.assign(np.float32(step))

    def train(self, num_steps: int) -> Tally:
        num_steps = int(num_steps)
        self._sums.assign(np.zeros(self._sums.shape, np.float32))
        input_seconds = self.steps.run(num_steps)
        bad_steps, norm, rate, tokens, operations, *summed = self._sums.numpy().tolist()
        losses = {n: loss / num_steps for n, loss in zip(self._loss_names, summed, strict=False)}
        loss = float("nan") if bad_steps else sum(losses.values())
        norm, rate = norm / num_steps, rate / num_steps
        return Tally(loss, losses, norm, rate, tokens, operations, input_seconds)

    def step(self, groups: Batch) -> None:
        step = native.read(self.global_step)
        scale = native.read(self.scale.value)
        (losses, gradients), totals = self.devices.on_replicas(self._summed_gradients)(groups)
        last = native.read(self._last_step)
        rate = rate_at(step, last, self.options.learning_rate, self.schedule)
        before = {name: native.read(weight) for name, weight in self.recipes.added.items()}
        norm = self.optimizer.apply(gradients, rate, step, scale, self.recipes.rate_factor)
        self.recipes.after_update(before)
        is_good = self.scale.update(ops.isfinite(norm)) & ops.isfinite(sum(losses.values()))

        self._loss_names = list(losses)
        norm = ops.where(ops.isfinite(norm), norm, 0.0)  # In float16, some steps overflow.
        sizes = totals["tokens"], totals["token_pairs"], totals.get("masked_lm_weights", 0.0)
        counts = totals["tokens"], 3 * self.model.encoder.config.operations(*sizes)
        sums = ops.stack([ops.cast(~is_good, "float32"), norm, rate, *counts, *losses.values()])
        self._sums.assign(
            native.read(self._sums) + ops.pad(sums, [[0, _MOST_LOSSES - len(losses)]])
        )

    def _summed_gradients(self, groups: Batch) -> tuple[tuple[Batch, Batch], Batch]:
        # Losses are divided by the weight of the whole batch, however it has been split up.
        totals = {n: ops.sum(v) for n, v in groups.items() if n.endswith(WEIGHTS)}
        lengths = ops.cast(ops.sum(groups["is_real"], axis=-1), "float32")
        totals |= {"tokens": ops.sum(lengths), "token_pairs": ops.sum(lengths * lengths)}
        totals = native.sum_over_replicas(totals)
        step = ops.cast(native.read(self.global_step), "int32")
        seed = native.fold_in(ops.stack([self.options.seed, step]), native.replica_id())
        groups = self._passes.first(groups, seed) if self._passes else groups
        return native.sum_over_replicas(self._gradients(groups, totals, seed)), totals

    def gradients(self, groups: Batch, totals: Batch, seed: Tensor) -> tuple[Batch, Batch]:
        """This replica's share of the losses and of their gradients."""
        count = groups["input_ids"].shape[0]
        seeds = native.split_seed(seed, count)

        def of_group(index: Tensor | int) -> tuple[Batch, Batch]:
            batch = {name: value[index] for name, value in groups.items()}
            at = functools.partial(self._differentiate, batch, totals, seeds[index])
            return self.recipes.gradients(at, batch)[:2]

        return of_group(0) if count == 1 else native.sum_over_range(of_group, count)

    def _differentiate(
        self, batch: Batch, totals: Batch, seed: Tensor, offset: Tensor | None
    ) -> Gradients:
        def scaled_loss(offset: Tensor | None = None) -> tuple[Tensor, Batch]:
            outputs = self.model(batch, seed, offset, self.recipes.reads_layers)
            means = {}
            for name, values in self._losses(outputs, batch).items():
                weights = name.partition("/")[0] + WEIGHTS
                mean = ops.divide_no_nan(ops.sum(values * batch[weights]), totals[weights])
                means[name.rpartition("/")[2]] = mean
            return sum(means.values()) * native.read(self.scale.value), means

        inputs = {} if offset is None else {"offset": offset}
        losses, found = native.gradients(scaled_loss, self.trained, inputs)
        return Gradients(losses, found, found.pop("offset", None))
