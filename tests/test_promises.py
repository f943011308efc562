"""A program that follows the released manual keeps working, or the changelog says what to change.

What users have stored is the subject of `test_released_formats.py`.
"""

import dataclasses
import importlib
import inspect
import json

import pytest

import bert_tf
from tests.support import ROOT

# By command, the flags that the last release's --help showed, with their defaults.
RELEASED_FLAGS = json.loads((ROOT / "tests/data/flags.json").read_text())
_OF_TRAINING = "iterations_per_loop distribution_strategy shard_weights"
# Those that have since gone, or have another default.
CHANGED_FLAGS = {
    "predict": _OF_TRAINING,
    "extract_features": _OF_TRAINING,
    "search": "queries_file",
    "build_vocab": "text_column",
    "create_pretraining_data": "text_column max_predictions_per_seq",
}
# The names in the released docs/python-api.md, with their parameters. More may follow those.
RELEASED_NAMES = {
    "BertConfig": "vocab_size hidden_size num_hidden_layers num_attention_heads intermediate_size",
    "Encoder": "config skip_padding recompute",
    "Encoder.call": "self inputs all_layers training",
    "Example": "text pair label",
    "Index.add": "self rows",
    "Index.duplicates": "self min_score",
    "Index.evaluate": "self queries",
    "Index.remove": "self ids",
    "Index.open": "folder model engine",
    "Index.save": "self folder",
    "Index.search": "self queries top_k",
    "Predictor.evaluate": "self data batch_size",
    "Predictor.predict": "self texts pairs batch_size numbers",
    "TextClassifier": "init_checkpoint",
    "TextRegressor": "init_checkpoint",
    "Tokenizer.encode": "self text",
    "Tokenizer.tokenize": "self text",
    "build_index": "texts model pooling id_column engine",
    "embed": "texts model pooling engine",
    "fill_mask": "model text pair top_k",
    "fine_tune": "init_checkpoint output_dir train dev task",
    "from_keras_nlp": "backbone",
    "load": "model",
    "load_encoder": "model bert_config_file",
    "load_tokenizer": "model",
    "show_attention": "model text pair output_file",
    "to_keras_nlp": "encoder",
}


def test_the_released_names_and_their_leading_parameters():
    assert set(bert_tf.__all__) >= {name.split(".")[0] for name in RELEASED_NAMES} | {"UserError"}
    for name, parameters in RELEASED_NAMES.items():
        owner, _, method = name.partition(".")
        target = getattr(bert_tf, owner)
        found = list(inspect.signature(getattr(target, method) if method else target).parameters)
        assert found[: len(parameters.split())] == parameters.split(), name


def test_the_manual_shows_every_public_name():
    manual = (ROOT / "docs/python-api.md").read_text()
    assert [name for name in bert_tf.__all__ if name not in manual] == []


@pytest.mark.parametrize("command", RELEASED_FLAGS)
def test_a_released_flag_keeps_its_default_or_has_an_upgrade_step(command):
    groups = importlib.import_module(f"bert_tf.commands.{command}").GROUPS
    defaults = {f.name: f.default for group in reversed(groups) for f in dataclasses.fields(group)}
    changed = {name for name, _ in RELEASED_FLAGS[command].items() - defaults.items()}
    assert changed == set(CHANGED_FLAGS.get(command, "").split())

    steps = (ROOT / "CHANGELOG.md").read_text().splitlines()
    about_command = " ".join(line for line in steps if f"`{command}" in line)
    assert [name for name in changed if f"--{name}" not in about_command] == []
