"""Builds a task's model and fills it from a stored one."""

import contextlib
import random
from collections.abc import Iterator, Sequence

from bert_tf.errors import UserError
from bert_tf.inference.devices import Devices
from bert_tf.inference.predictor import ModelPredictor
from bert_tf.model import checkpoint
from bert_tf.model.folder import Source
from bert_tf.model.heads import TaskModel
from bert_tf.tasks.task import Network, Reader


def build_model(
    source: Source,
    network: Network,
    devices: Devices,
    *,
    fresh: Sequence[str] = (),
    seed: int = 0,
    recompute: bool = False,
) -> TaskModel:
    """Head weights whose names start with one of `fresh` are not loaded. `seed` decides them."""
    with devices.strategy.scope(), _seeded(seed):
        encoder = source.build_encoder(
            skip_padding=not devices.static, recompute=recompute, dtype=devices.policy
        )
        model = TaskModel(encoder, network.build_head(encoder))
    if not source.tensors:
        return model
    head = {n: w for n, w in model.head.named_weights().items() if not n.startswith(tuple(fresh))}
    checkpoint.restore(head, source.tensors, source.origin)
    return model


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras draws each initializer's seed from Python's generator, which the caller gets back."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


def build_predictor(source: Source, task: Reader, devices: Devices) -> ModelPredictor:
    return ModelPredictor(
        build_model(source, task, devices), task, source.require_tokenizer(), devices
    )


def check_length(length: int, source: Source) -> None:
    if length > (limit := source.config.max_position_embeddings):
        raise UserError(
            f"The sequence length is {length}, but the model has only {limit} positions. "
            f"Use --max_seq_length={limit} or less."
        )
