"""A loss that compares all the windows of a batch, when replicas and groups each hold a part.

A first pass keeps no activations, and gives the outputs of the whole batch. From them comes the
loss, and its slope at each output. The second pass is the usual one, group by group, and follows
those slopes. So the update is exact, and the memory is that of one group.
"""

from collections.abc import Callable

from keras import ops

from bert_tf.backends import Tensor, native
from bert_tf.batching.batch_types import WEIGHTS, Batch
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.objective import Tensors

_LOSS = "whole_loss"
_SLOPE = "whole_slope/"
_WEIGHTS = "label" + WEIGHTS


class TwoPasses:
    """For a model whose outputs are one vector for each window."""

    def __init__(
        self, model: TaskModel, losses: Callable[[Tensors, Tensors], Batch], devices: Devices
    ) -> None:
        self._model = model
        self._losses = losses
        self._replicas = devices.replicas
        self._outputs = devices.compile(self._own_outputs)

    def first(self, groups: Batch, seed: Tensor) -> Batch:
        """This replica's groups, with what `losses` needs in the second pass."""
        outputs = self._outputs(groups, seed)
        parts = groups[_WEIGHTS].shape  # Groups, windows.
        labels = {name: value for name, value in groups.items() if name.startswith("label_")}
        whole = _of_all_replicas(outputs | labels, self._replicas)
        whole = {name: ops.reshape(value, [-1, *value.shape[3:]]) for name, value in whole.items()}

        def total(**outputs: Tensor) -> tuple[Tensor, Tensor]:
            by_window = self._losses(outputs, {name: whole[name] for name in labels})["label"]
            return ops.sum(by_window * whole[_WEIGHTS]), by_window

        def own(value: Tensor) -> Tensor:
            by_replica = ops.reshape(value, [self._replicas, *parts, *value.shape[1:]])
            return native.gather(by_replica, native.replica_id())

        by_window, slopes = native.gradients(total, {}, {name: whole[name] for name in outputs})
        return groups | {_LOSS: own(by_window)} | {_SLOPE + n: own(v) for n, v in slopes.items()}

    @staticmethod
    def losses(outputs: Tensors, batch: Tensors) -> Batch:
        """The losses that the first pass found, made to have the gradients that it found."""
        change = sum(
            ops.sum((value - ops.stop_gradient(value)) * batch[_SLOPE + name], axis=1)
            for name, value in outputs.items()
        )
        return {"label": batch[_LOSS] + ops.divide_no_nan(change, batch[_WEIGHTS])}

    def _own_outputs(self, groups: Batch, seed: Tensor) -> Batch:
        """[groups, windows, H], with the dropout that the second pass will have."""
        count, windows = groups[_WEIGHTS].shape
        seeds = native.split_seed(seed, count)

        def of_group(index: Tensor) -> Batch:
            outputs = self._model({name: v[index] for name, v in groups.items()}, seeds[index])
            return {
                name: _placed(ops.reshape(value, [windows, value.shape[1]]), index, count)
                for name, value in outputs.items()
            }

        return native.sum_over_range(of_group, count)


def _placed(value: Tensor, index: Tensor, count: int) -> Tensor:
    """[count, ...]: zeros, but for the value at that index. A sum of these is a stack."""
    is_there = ops.reshape(ops.equal(ops.arange(count), index), [count, *[1] * len(value.shape)])
    return ops.where(is_there, value[None], ops.zeros_like(value[None]))


def _of_all_replicas(own: Batch, replicas: int) -> Batch:
    """[replicas, ...]: every replica's values."""
    return {  # One by one, since TensorFlow does not sum integers together with floats.
        name: native.sum_over_replicas(_placed(own[name], native.replica_id(), replicas))
        for name in sorted(own)
    }
