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


class Gradients(NamedTuple):
    loss: Tensor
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
            self._tally = variable(ops.zeros([3]))  # The summed loss, the steps, and the bad steps.
        self._losses = recipes.losses or objective.losses
        self._passes: TwoPasses | None = None
        if objective.spans_batch and devices.replicas * options.gradient_accumulation_steps > 1:
            self._passes = TwoPasses(model, self._losses, devices)
            self._losses = self._passes.losses
        self._gradients = devices.compile(self.gradients)
        used = [*self.state().values(), self.scale.value, self._tally, *recipes.reads]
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

    def train(self, num_steps: int) -> float:
        """The mean loss of so many steps: NaN if a loss or a gradient was not finite."""
        self._tally.assign(np.zeros(3, np.float32))
        self.steps.run(int(num_steps))
        loss, steps, bad_steps = self._tally.numpy()
        return float("nan") if bad_steps else float(loss / steps)

    def step(self, groups: Batch) -> None:
        step = native.read(self.global_step)
        scale = native.read(self.scale.value)
        loss, gradients = self.devices.on_replicas(self._summed_gradients)(groups)
        rate = rate_at(step, self.options.learning_rate, self.schedule)
        before = {name: native.read(weight) for name, weight in self.recipes.added.items()}
        finite = self.optimizer.apply(gradients, rate, step, scale, self.recipes.rate_factor)
        self.recipes.after_update(before)
        is_good = self.scale.update(finite) & ops.isfinite(loss)
        tally = ops.stack([loss, ops.ones_like(loss), ops.cast(~is_good, "float32")])
        self._tally.assign(native.read(self._tally) + tally)

    def _summed_gradients(self, groups: Batch) -> tuple[Tensor, Batch]:
        # Losses are divided by the weight of the whole batch, however it has been split up.
        totals = {n: ops.sum(v) for n, v in groups.items() if n.endswith(WEIGHTS)}
        totals = native.sum_over_replicas(totals)
        step = ops.cast(native.read(self.global_step), "int32")
        seed = native.fold_in(ops.stack([self.options.seed, step]), native.replica_id())
        groups = self._passes.first(groups, seed) if self._passes else groups
        return native.sum_over_replicas(self._gradients(groups, totals, seed))

    def gradients(self, groups: Batch, totals: Batch, seed: Tensor) -> tuple[Tensor, Batch]:
        """This replica's share of the loss and of its gradients."""
        count = groups["input_ids"].shape[0]
        seeds = native.split_seed(seed, count)

        def of_group(index: Tensor | int) -> tuple[Tensor, Batch]:
            batch = {name: value[index] for name, value in groups.items()}
            at = functools.partial(self._differentiate, batch, totals, seeds[index])
            return self.recipes.gradients(at, batch)[:2]

        return of_group(0) if count == 1 else native.sum_over_range(of_group, count)

    def _differentiate(
        self, batch: Batch, totals: Batch, seed: Tensor, offset: Tensor | None
    ) -> Gradients:
        def scaled_loss(offset: Tensor | None = None) -> tuple[Tensor, Tensor]:
            outputs = self.model(batch, seed, offset, self.recipes.reads_layers)
            losses = self._losses(outputs, batch)
            loss = sum(
                ops.divide_no_nan(ops.sum(v * batch[n + WEIGHTS]), totals[n + WEIGHTS])
                for n, v in losses.items()
            )
            return loss * native.read(self.scale.value), loss

        inputs = {} if offset is None else {"offset": offset}
        loss, found = native.gradients(scaled_loss, self.trained, inputs)
        return Gradients(loss, found, found.pop("offset", None))
