"""Models for long texts, of Base's width and with random weights, on a text that fills its row."""

import tensorflow as tf

from bert_tf.checkpoints.huggingface import config_json
from bert_tf.model.encoder import Encoder
from bert_tf.model.heads import ClassifierHead, TaskModel
from bert_tf.model.layout import TokenLayout, unpacked
from tools.benchmarks.timing import seconds


def local_layer(length: int, steps: int) -> list[float]:
    """The seconds of each pass through one of ModernBERT's blocks with a window."""
    config = config_json.to_config({"model_type": "modernbert", "num_hidden_layers": 2}, "")
    block = Encoder(config).blocks[1]
    tokens = tf.random.normal((length, config.hidden_size))
    inputs = {"input_mask": tf.ones((1, length), tf.int32), "position_ids": tf.range(length)[None]}

    @tf.function(autograph=False)
    def step(tokens: tf.Tensor, inputs: dict[str, tf.Tensor]) -> tf.Tensor:
        return block(tokens, layout=TokenLayout(inputs, skip_padding=False))[0]

    return [seconds(lambda: step(tokens, inputs).numpy()) for _ in range(steps + 1)][1:]


def gradients(length: int, layers: int, steps: int) -> list[float]:
    """The seconds of each forward and backward pass."""
    values = {"model_type": "longformer", "max_position_embeddings": 4098}
    config = config_json.to_config(values | {"num_hidden_layers": layers}, "Longformer")
    head = ClassifierHead(config.hidden_size, "cls", [2], 0.1)
    model = TaskModel(Encoder(config, skip_padding=True), head)
    weights = [weight.value for weight in model.named_weights().values()]
    ids = tf.random.uniform((1, length), 5, config.vocab_size, tf.int32)
    batch = unpacked({"input_ids": ids, "input_mask": ids * 0 + 1, "segment_ids": ids * 0})

    @tf.function(autograph=False)
    def step(batch: dict[str, tf.Tensor]) -> tf.Tensor:
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(model(batch, tf.constant([1, 2]))["logits"])
        return tf.linalg.global_norm(tape.gradient(loss, weights))

    return [seconds(lambda: step(batch).numpy()) for _ in range(steps + 1)][1:]
