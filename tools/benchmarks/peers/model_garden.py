"""tf-models-official: its Keras 2 pre-trainer, its Python tokenizer and its record maker."""

import os
import random
import tempfile
import time
from typing import Any

import numpy as np

from tools.benchmarks.timing import Laps, tokenizing

os.environ["TF_USE_LEGACY_KERAS"] = "1"
_INPUTS = {
    "input_word_ids": "input_ids",
    "input_mask": "input_mask",
    "input_type_ids": "segment_ids",
    "masked_lm_positions": "masked_lm_positions",
}


def pretraining(config: dict[str, Any], batches_file: str, use_tpu: bool = False) -> list[float]:
    import tensorflow as tf
    import tf_keras
    from official.common import distribute_utils
    from official.nlp import optimization
    from official.nlp.modeling import layers, models, networks

    arrays = {name: value.astype(np.int32) for name, value in np.load(batches_file).items()}
    gpus = len(tf.config.list_physical_devices("GPU"))
    kind = "mirrored" if gpus else "off"
    if use_tpu:
        kind = "tpu"
    strategy = distribute_utils.get_distribution_strategy(kind, gpus, tpu_address="local")
    with distribute_utils.get_strategy_scope(strategy):
        encoder = networks.BertEncoderV2(
            config["vocab_size"],
            config["hidden_size"],
            config["num_hidden_layers"],
            config["num_attention_heads"],
            inner_dim=config["intermediate_size"],
        )
        head = layers.ClassificationHead(config["hidden_size"], 2, name="next_sentence")
        whole = models.BertPretrainerV2(encoder, "gelu", classification_heads=[head])
        labels = {"mlm_logits": "masked_lm_ids", "next_sentence": "next_sentence_labels"}
        inputs = {name: tf_keras.Input([None], dtype=tf.int32, name=name) for name in _INPUTS}
        outputs = whole(inputs)
        model = tf_keras.Model(inputs, {name: outputs[name] for name in labels})
        loss = tf_keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(optimization.create_optimizer(2e-5, 1000, 100), dict.fromkeys(labels, loss))
    features = {theirs: arrays[ours] for theirs, ours in _INPUTS.items()}
    targets = {theirs: arrays[ours] for theirs, ours in labels.items()}
    data = features, targets
    laps = Laps()
    size = arrays["input_ids"].shape[1]
    timer = tf_keras.callbacks.LambdaCallback(on_batch_end=lambda step, logs: laps(size))
    model.fit(tf.data.Dataset.from_tensor_slices(data), callbacks=[timer], verbose=0)
    return laps.rates()


def tokenizer(corpus: str, vocab_file: str) -> list[float]:
    from official.nlp.tools import tokenization

    own = tokenization.FullTokenizer(vocab_file)
    return tokenizing(lambda text: own.convert_tokens_to_ids(own.tokenize(text)), corpus)


def records(corpus: str, vocab_file: str, dupe_factor: int) -> list[float]:
    from official.nlp.data import create_pretraining_data as garden
    from official.nlp.tools import tokenization

    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        own = tokenization.FullTokenizer(vocab_file)
        as_unicode = garden.get_processor_text_fn(False, True)
        settings = 128, dupe_factor, 0.1, 0.15, 20, random.Random(12345)
        instances = garden.create_training_instances([corpus], own, as_unicode, *settings)
        output = [os.path.join(scratch, "records")]
        garden.write_instance_to_example_files(instances, own, 128, 20, output, False, False)
        return [len(instances) / (time.perf_counter() - start)]
