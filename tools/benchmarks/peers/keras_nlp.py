"""keras-nlp's task models under `fit`, with AdamW, at the command's sequence length."""

from typing import Any

import keras
import keras_nlp
import numpy as np
import tensorflow as tf

from bert_tf.checkpoints.keras_nlp.backbone import BACKBONES
from bert_tf.runtime.devices import connect
from bert_tf.runtime.options import DeviceOptions
from tools.benchmarks.timing import Laps

_INPUTS = {"token_ids": "input_ids", "padding_mask": "input_mask", "segment_ids": "segment_ids"}


def training(
    config: dict[str, Any], batches_file: str, xla: bool = False, use_tpu: bool = False
) -> list[float]:
    """Its masked language model has no next-sentence head."""
    arrays = np.load(batches_file)
    classes = BACKBONES[config.get("family", "bert")].classes
    with connect(DeviceOptions(use_tpu=use_tpu)).scope():
        backbone = getattr(keras_nlp.models, f"{classes}Backbone")(
            config["vocab_size"],
            config["num_hidden_layers"],
            config["num_attention_heads"],
            config["hidden_size"],
            config["intermediate_size"],
        )
        inputs = {name: arrays[_INPUTS[name]] for name in backbone.input}
        if "label_ids" in arrays:
            labels = arrays["label_ids"]
            model = getattr(keras_nlp.models, f"{classes}TextClassifier")(
                backbone, 2, preprocessor=None
            )
        else:
            labels = arrays["masked_lm_ids"]
            inputs["mask_positions"] = arrays["masked_lm_positions"]
            model = keras_nlp.models.BertMaskedLM(backbone, preprocessor=None)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile(keras.optimizers.AdamW(2e-5), loss, metrics=None, jit_compile=xla or "auto")
    laps = Laps()
    timer = keras.callbacks.LambdaCallback(
        on_train_batch_end=lambda step, logs: laps(labels.shape[1])
    )
    model.fit(tf.data.Dataset.from_tensor_slices((inputs, labels)), callbacks=[timer], verbose=0)
    return laps.rates()
