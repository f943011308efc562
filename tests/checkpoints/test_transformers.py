"""transformers opens our Hugging Face folders."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.locate import locate
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.inference.cloze import masked_window
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.layout import unpacked
from bert_tf.runtime.devices import Devices
from bert_tf.runtime.runner import on_token_ids
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.text.windows import pad
from tests import transformers_records
from tests.export import micro_models
from tests.support import ROOT, copy_model, needs_torch, run

pytestmark = pytest.mark.slow
TEXT, PAIR = "Émile lifted the red kettle.", "Who lifted it?"


def opened_in_transformers(folders):
    script = Path(__file__).with_name("open_in_transformers.py")
    line = [os.environ["TORCH_PYTHON"], script, TEXT, PAIR, *folders]
    return json.loads(subprocess.check_output(line))


@pytest.fixture(scope="module", params=transformers_records.SOURCES)
def opened(request, pretrained, tmp_path_factory):
    """For each kind of model: its run folder, and what transformers computed from its export."""
    scratch = tmp_path_factory.mktemp("transformers")
    classifier = shutil.copytree(ROOT / "tests/data/release_1/single", scratch / "classifier")
    metadata = classifier / "bert_tf.json"
    metadata.write_text(metadata.read_text().replace('"shiny"', '"红"'))
    runs = {
        "BertForSequenceClassification": classifier,
        "BertForTokenClassification": ROOT / "tests/data/release_1/tagger",
        "BertForQuestionAnswering": copy_model("squad", scratch / "squad"),
        "BertForPreTraining": pretrained,
    }
    for name, folder in runs.items():
        run("export", model_dir=folder, export_dir=scratch / name, format="huggingface")
    exported = {name: transformers_records.contents_of(scratch / name) for name in runs}

    def record(path):
        found = opened_in_transformers(scratch / name for name in runs)
        results = {name: found[str(scratch / name)] for name in runs}
        path.write_text(json.dumps({"exported": exported, "results": results}) + "\n")

    path = transformers_records.path_of("exports.json", request.param, scratch, record)
    recorded = json.loads(path.read_text())
    assert exported == recorded["exported"], "See tests/transformers_records.py."
    return {name: (folder, recorded["results"][name]) for name, folder in runs.items()}


def inputs_of(result):
    theirs = {
        "input_ids": "input_ids",
        "input_mask": "attention_mask",
        "segment_ids": "token_type_ids",
    }
    return {ours: tf.constant(result[name]) for ours, name in theirs.items()}


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def test_every_weight_is_used_and_the_ids_and_the_encoder_agree(opened):
    for name, (folder, result) in opened.items():
        assert (result["architecture"], result["unmatched"]) == (name, [])
        tokenizer = bert_tf.load_tokenizer(folder)
        start, end = (tokenizer.vocabulary.ids[marker] for marker in ("[CLS]", "[SEP]"))
        ids = [start, *tokenizer.encode(TEXT), end, *tokenizer.encode(PAIR), end]
        assert result["input_ids"] == [ids]
        ours = bert_tf.load_encoder(folder)(inputs_of(result))
        assert_close(result["sequence_output"], ours["sequence_output"])


@pytest.mark.parametrize("kind", ["Sequence", "Token"])
def test_a_classifiers_and_a_taggers_logits_and_labels(opened, kind):
    folder, result = opened[f"BertFor{kind}Classification"]
    predictor = bert_tf.load(folder)
    logits = on_token_ids(predictor.model)(*inputs_of(result).values())["logits"]
    assert_close(result["logits"], logits[:, : len(result["logits"][0])])
    assert result["labels"] == list(predictor.task.labels)


def test_squads_logits(opened):
    folder, result = opened["BertForQuestionAnswering"]
    logits = on_token_ids(bert_tf.load(folder).model)(*inputs_of(result).values())["logits"]
    theirs = np.stack([result["start_logits"], result["end_logits"]], axis=-1)
    assert_close(theirs, logits[:, : theirs.shape[1]])


def test_both_pre_training_heads(opened):
    folder, result = opened["BertForPreTraining"]
    source = open_weights(ModelOptions(init_checkpoint=str(folder)))
    positions = tf.range(len(result["input_ids"][0]))[None]
    masks = {"masked_lm_positions": positions, "masked_lm_ids": positions}
    ours = build_model(source, Pretraining(), Devices())(unpacked(inputs_of(result) | masks))
    assert_close(result["prediction_logits"], ours["masked_lm"])
    assert_close(result["seq_relationship_logits"], ours["next_sentence"])


@pytest.mark.large
@needs_torch
def test_every_familys_export_gets_our_probabilities_from_raw_text(tmp_path):
    """Run it with transformers 5 too, whose tokenizers give segment ids only when asked to."""
    families = [family for family in micro_models.FAMILIES if family != "nezha"]  # 5 lacks it.
    for family in families:
        model = micro_models.write(tmp_path / f"{family}-run", family, "pairs")
        run("export", model_dir=model, export_dir=tmp_path / family, format="huggingface")
    results = opened_in_transformers(tmp_path / family for family in families)
    if not results[str(tmp_path / "bert")]["version"].startswith("4."):
        # It doubles DeBERTa's separator, and splits otherwise with our micro BigBird's BPE model.
        families = [family for family in families if family not in ("deberta", "big_bird")]
    for family in families:
        (ours,) = bert_tf.load(tmp_path / f"{family}-run").predict([TEXT], [PAIR])
        theirs = tf.nn.softmax(results[str(tmp_path / family)]["logits"][0])
        np.testing.assert_allclose(theirs, ours["probabilities"], atol=1e-5, err_msg=family)


@pytest.mark.large
@needs_torch
def test_the_real_weights_of_five_relatives(tmp_path):
    """From raw text. transformers then gives the same from the smallest one's export."""
    names = [
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilbert-base-uncased",
        "albert/albert-base-v2",
        "sentence-transformers/all-mpnet-base-v2",
    ]
    folders = [locate(name).folder for name in names]
    run("export", model_dir=names[3], export_dir=tmp_path / "albert", format="huggingface")
    results = opened_in_transformers([*folders, tmp_path / "albert"])
    exported, albert = results[str(tmp_path / "albert")], results[folders[3]]
    assert (exported["unmatched"], exported["input_ids"]) == ([], albert["input_ids"])
    assert_close(exported["sequence_output"], albert["sequence_output"])
    albert["logits"] = exported["logits"]  # From the release it takes a bias that is all zeros.
    for folder in folders:
        weights, result = open_weights(ModelOptions(init_checkpoint=folder)), results[folder]
        inputs = pad(masked_window(weights.tokenizer, TEXT, PAIR, 64))
        assert inputs["input_ids"].tolist() == result["input_ids"]
        model = build_model(
            weights,
            Pretraining("none"),
            Devices(),
            ["cls/seq_" if "mpnet" not in folder else "cls/"],
        )
        tokens = model.encoder(inputs)["sequence_output"]
        assert_close(result["sequence_output"], tokens)
        if "mpnet" not in folder:  # It has no masked-word head.
            logits = np.array(result["logits"][0])
            assert_close(model.head.words(tokens) / logits.max(), logits / logits.max())
