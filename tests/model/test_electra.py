import json

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.batching import packing
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.config import BertConfig
from bert_tf.model.electra import ElectraHead
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.pretraining import Pretraining
from tests.model.test_variants import INPUTS, MASK
from tests.support import MICRO, MICRO_FILES, PRETRAINING, run, scores_in


def test_only_masks_are_filled_and_only_wrong_words_count_as_replaced():
    head = ElectraHead(bert_tf.Encoder(BertConfig(99, 8, 1, 2, 8)))
    head.generator.head.words.bias.assign(100.0 * (np.arange(99) == 4))  # It always says 4.
    masks = {
        "masked_lm_positions": [[1, 2, 0]] * 6,
        "masked_lm_ids": [[4, 7, 0]] * 6,
        "masked_lm_weights": np.float32(MASK[:, 2:3] * [1, 1, 0]),
    }
    batch = packing.pack_one(INPUTS | {name: tf.constant(v) for name, v in masks.items()})
    prepared = head.prepare(batch, tf.constant([1, 2]))
    ids, replaced = INPUTS["input_ids"].numpy(), np.zeros_like(MASK)
    ids[MASK[:, 2] > 0, 1:3], replaced[:, 2] = 4, MASK[:, 2]
    found = prepared["input_ids"].numpy().ravel()[batch["places"]]
    np.testing.assert_array_equal(found * MASK, ids)
    np.testing.assert_array_equal(prepared["is_replaced"] * MASK, replaced)


@pytest.mark.slow
def test_the_generator_and_the_discriminator_both_learn(tmp_path):
    """Each document repeats one word, so a mask can be filled and a stranger can be spotted."""
    words = ["red", "old", "shiny", "kettle", "ladder", "basket"]
    corpus, records, folder = tmp_path / "corpus.txt", tmp_path / "records", tmp_path / "run"
    corpus.write_text("\n".join(f"{' '.join([word] * 7)}\n" * 40 for word in words))
    plain = {"sentence_objective": "none", "max_seq_length": 16, "max_predictions_per_seq": 2}
    vocabulary = {"vocab_file": MICRO / "vocab.txt"}
    run("create_pretraining_data", input_file=corpus, output_file=records, **plain, **vocabulary)
    flags = {"input_file": records, "eval_file": records, "output_dir": folder, "do_eval": True}
    flags |= {"num_train_steps": 400, "num_warmup_steps": 20, "learning_rate": 3e-3}
    config = json.loads((MICRO / "bert_config.json").read_text()) | {"hidden_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(config))  # The generator gets a quarter.
    flags |= {"bert_config_file": tmp_path / "config.json", "adam_bias_correction": True}
    run("run_pretraining", **PRETRAINING | MICRO_FILES | flags, objective="electra")
    assert scores_in(folder)["mask_token_accuracy"] > 0.9  # A guess gets one in six.

    weights = open_weights(ModelOptions(init_checkpoint=str(folder)))
    model = build_model(weights, Pretraining("none", "electra"), Devices())
    ids = weights.tokenizer.vocabulary.ids
    rows = np.array([[ids["[CLS]"], *[ids[word]] * 14, ids["[SEP]"]] for word in words])
    rows[range(6), range(3, 9)] = np.roll(rows[:, 1], 1)
    tokens = model.encoder({"input_ids": rows})["sequence_output"]
    outputs = model.head({"sequence_output": tokens}, {"masked_lm": tokens, "is_replaced": rows})
    logits = outputs["replaced"].numpy()
    below = (logits < logits[range(6), range(3, 9)][:, None]).sum() / (6 * 15)
    assert below > 0.8  # Of the other tokens, by chance half would score below the stranger.
    assert json.loads((folder / "bert_tf.json").read_text())["format_version"] == 2
