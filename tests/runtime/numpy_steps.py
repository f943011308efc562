"""Pre-training steps on NumPy batches: `python numpy_steps.py RESULTS.npz`, with Keras on JAX.

As a script, it runs where TensorFlow cannot be imported.
"""

import sys
import zlib

if __name__ == "__main__":
    sys.modules["tensorflow"] = None  # Any import of it now fails.

import numpy as np

from bert_tf.batching import packing
from bert_tf.model.config import BertConfig
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import TaskModel
from bert_tf.runtime.devices import connect
from bert_tf.runtime.options import DeviceOptions
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.training.options import Schedule, TrainOptions
from bert_tf.training.trainer import Trainer

CONFIG = BertConfig(40, 16, 1, 2, 24, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
STEPS, REPLICAS, GROUPS, WINDOWS, LENGTH, MASKS = 4, 2, 2, 3, 12, 2


def packed_batches():
    """For each step, one batch for each replica."""
    random, size = np.random.default_rng(0), (GROUPS, WINDOWS)
    for _ in range(STEPS * REPLICAS):
        lengths = random.integers(3, LENGTH + 1, (*size, 1))
        mask = (np.arange(LENGTH) < lengths).astype(np.int32)
        records = {
            "input_ids": random.integers(1, 40, mask.shape, np.int32) * mask,
            "input_mask": mask,
            "segment_ids": (np.arange(LENGTH) > lengths // 2) * mask,
            "masked_lm_positions": random.integers(1, lengths, (*size, MASKS), np.int32),
            "masked_lm_ids": random.integers(1, 40, (*size, MASKS), np.int32),
            "masked_lm_weights": (random.random((*size, MASKS)) < 0.8).astype(np.float32),
            "next_sentence_labels": random.integers(0, 2, size, np.int32),
            "next_sentence_weights": np.ones(size, np.float32),
        }
        yield packing.pack(records, (WINDOWS, LENGTH))


def trainer_for(feed):
    devices = connect(DeviceOptions(num_cpu_devices=REPLICAS))
    objective = Pretraining()
    with devices.scope():
        encoder = Encoder(CONFIG, dtype=devices.policy)
        model = TaskModel(encoder, objective.build_head(encoder))
    for name, weight in model.named_weights().items():
        random = np.random.default_rng(zlib.crc32(name.encode()))
        weight.assign(random.normal(name.endswith("gamma"), 0.2, weight.shape).astype(np.float32))
    options = TrainOptions(
        train_batch_size=REPLICAS * GROUPS * WINDOWS,
        gradient_accumulation_steps=GROUPS,
        learning_rate=1e-3,
    )
    return Trainer(model, objective, feed, Schedule(STEPS, 1), options, devices)


def train(feed):
    """Gives the loss of each step, and the weights and Adam's slots after the last one."""
    trainer = trainer_for(feed)
    losses = [trainer.train(1).loss for _ in range(STEPS)]
    state = trainer.devices.fetch(trainer.state())
    return {"losses": np.array(losses)} | {name: np.array(v) for name, v in state.items()}


if __name__ == "__main__":
    np.savez(sys.argv[1], **train(lambda host: packed_batches()))
