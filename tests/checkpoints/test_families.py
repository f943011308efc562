"""Each family computes what transformers does."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import bert_tf
from bert_tf.batching import packing
from bert_tf.checkpoints.huggingface import config_json, writing
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.errors import UserError
from bert_tf.inference.engines.keras_model import build_model
from bert_tf.model.layout import unpacked
from bert_tf.model.names import encoder_weights
from bert_tf.runtime.devices import Devices
from bert_tf.tasks.answering.task import Answering
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.pretraining import Pretraining
from bert_tf.tasks.table import learning_of
from bert_tf.tasks.tagging.task import Tagging
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Markers, Vocabulary
from tests import transformers_records
from tests.checkpoints.drawn_weights import WORD_COLUMNS, draw
from tests.checkpoints.probing import weights_of

pytestmark = pytest.mark.slow
CASES = [
    *("bert", "roberta", "xlm-roberta", "distilbert", "albert", "electra", "ernie", "nezha"),
    *("mpnet", "deberta", "deberta-v2", "deberta-v3", "xlnet", "longformer", "big_bird"),
    *("camembert", "modernbert", "modernbert-mean"),
]
TASKS = {
    "classifier": lambda length: learning_of(Classification(("a", "b", "c"))),
    "tagger": lambda length: learning_of(Tagging(("a", "b", "c"), length)),
    "answers": lambda length: learning_of(Answering(length, max_query_length=6)),
    "words": lambda length: Pretraining("none"),
}
LACKING = [("xlnet", "words"), ("big_bird", "answers")]
PAIRS = [(case, head) for case in CASES for head in TASKS if (case, head) not in LACKING]


def record(path):
    script = Path(__file__).with_name("make_references.py")
    subprocess.check_call([os.environ["TORCH_PYTHON"], script, path])


@pytest.fixture(scope="module", params=transformers_records.SOURCES)
def references(request, tmp_path_factory):
    """A folder with each model as CASE/HEAD, its outputs as CASE/HEAD.npz, and CASE/texts.json."""
    root = tmp_path_factory.mktemp("families")
    stored = np.load(transformers_records.path_of("families.npz", request.param, root, record))
    about = json.loads(stored["about"].item())
    for name, model in about["models"].items():
        folder = root / name
        folder.mkdir(parents=True)
        (folder / "config.json").write_text(json.dumps(model["config"]))
        weights = draw(model["shapes"])
        safetensors.numpy.save_file(weights, folder / "model.safetensors", {"format": "pt"})
        texts = about["texts"][folder.parent.name]
        (folder.parent / "texts.json").write_text(json.dumps(texts))
        np.savez(root / f"{name}.npz", *(stored[f"{name}/{n}"] for n in range(len(texts))))
    return root


def inputs_of(folder):
    ids, segments = zip(*json.loads((folder / "texts.json").read_text()), strict=True)
    rows = {"input_ids": ids, "segment_ids": segments, "input_mask": [[1] * len(n) for n in ids]}
    return {name: tf.ragged.constant(values).to_tensor() for name, values in rows.items()}


def assert_matches(found, path):
    for ours, theirs in zip(found, np.load(path).values(), strict=True):
        np.testing.assert_allclose(ours[: len(theirs)], theirs, atol=1e-5, rtol=0)
        assert theirs.std() > 0.01


@pytest.mark.parametrize(("case", "head"), PAIRS)
def test_logits_packed_and_padded(references, case, head, caplog):
    inputs, weights = inputs_of(references / case), weights_of(references / case / head)
    count, length = inputs["input_ids"].shape
    if head == "words":
        positions = tf.tile(tf.range(length)[None], [count, 1])
        inputs |= {"masked_lm_positions": positions, "masked_lm_ids": positions}
    model = build_model(weights, TASKS[head](length), Devices(), ["cls/seq_"])
    for skip_padding, layout in ((True, packing.pack_one), (False, unpacked)):
        model.encoder.skip_padding = skip_padding
        outputs = model(layout(inputs))
        logits = outputs["masked_lm"][..., WORD_COLUMNS] if head == "words" else outputs["logits"]
        assert_matches(logits, references / case / f"{head}.npz")
    assert weights.tensors.keys() <= model.named_weights().keys()
    assert "unknown" not in caplog.text


@pytest.mark.parametrize("case", CASES)
def test_the_bare_encoder(references, case):
    outputs = bert_tf.load_encoder(references / case / "encoder")(inputs_of(references / case))
    assert_matches(outputs["sequence_output"], references / case / "encoder.npz")


@pytest.mark.parametrize(("case", "head"), [pair for pair in PAIRS if pair != ("xlnet", "answers")])
def test_an_export_gives_back_the_weights_and_settings(
    references, case, head, tmp_path, micro_tokenizer
):
    source = references / case / head
    weights = weights_of(source)
    pad = json.loads((source / "config.json").read_text())["pad_token_id"]
    markers = Markers(pad=micro_tokenizer.vocabulary.pieces[pad])
    tokenizer = Tokenizer(Vocabulary(micro_tokenizer.vocabulary.pieces, markers))
    writing.write(str(tmp_path), weights.config, weights.tensors, tokenizer, weights.metadata.task)
    before, after = (
        safetensors.numpy.load_file(f / "model.safetensors") for f in (source, tmp_path)
    )
    unread = r"mask_emb|^bert\.pooler" if case in ("xlnet", "big_bird") else r"\.decoder\.bias"
    assert sorted(after) == sorted(name for name in before if not re.search(unread, name))
    for name, value in after.items():
        rows = slice(-weights.config.max_position_embeddings if "position_emb" in name else 0, None)
        np.testing.assert_array_equal(value[rows], before[name][rows], name)

    theirs, ours = (json.loads((f / "config.json").read_text()) for f in (source, tmp_path))
    respelled = "dropout|^(hidden_act|pos_att_type|max_relative_positions)"
    for key in ours.keys() & theirs.keys():
        assert ours[key] == theirs[key] or re.search(respelled, key), key
    assert config_json.to_config(ours, "") == weights.config


@pytest.mark.parametrize(("case", "cause"), [("big_bird", "more layers"), ("xlnet", "the passage")])
def test_a_head_that_answers_in_another_way_is_refused_by_name(references, case, cause):
    with pytest.raises(UserError, match=f"ForQuestionAnswering.* {cause}"):
        bert_tf.load(references / case / "answers")


GROUP = r"bert/encoder/transformer/group_\1/inner_group_0"
# From transformers' names, to those that its converters expect of each release.
RELEASES = {
    "albert": {
        r"^encoder/albert_layer_groups/(\d)/albert_layers/0": GROUP.removeprefix("bert/"),
        "attention/(query|key|value)": r"attention_1/self/\1",
        "attention/dense": "attention_1/output/dense",
        "attention/LayerNorm": "LayerNorm",
        "full_layer_layer_norm": "LayerNorm_1",
        "ffn/": "ffn_1/intermediate/dense/",
        "ffn_output": "ffn_1/intermediate/output/dense",
        "^pooler": "pooler/dense",
        "^": "bert/",
    },
    "electra": {"^": "electra/"},
    "nezha": {"^": "bert/"},
    "big_bird": {
        "^embeddings/LayerNorm": "encoder/LayerNorm",
        "^pooler": "pooler/dense",
        "^": "bert/",
    },
}


def write_release(source, folder, case):
    tensors = {"global_step": np.int64(7)}
    for name, value in safetensors.numpy.load_file(source / "model.safetensors").items():
        scope, _, kind = re.sub(r"layer\.(\d)", r"layer_\1", name).replace(".", "/").rpartition("/")
        if "norm" in scope.lower():
            name = f"{scope}/{'gamma' if kind == 'weight' else 'beta'}"
        elif scope.endswith("_embeddings"):
            name = scope
        else:
            name, value = (
                (f"{scope}/kernel", value.T) if kind == "weight" else (f"{scope}/bias", value)
            )
        for pattern, replacement in RELEASES[case].items():
            name = re.sub(pattern, replacement, name, count=1)
        tensors |= {name: value, f"{name}/adam_m": value * 0}
    bundle.write(str(folder / "model.ckpt-best"), tensors)


@pytest.mark.parametrize("case", RELEASES)
def test_a_tensorflow_1_release(references, case, tmp_path):
    """ELECTRA's and BigBird's have no config, so their micro models have a release's settings."""
    source = references / f"{case}-release"
    write_release(source / "encoder", tmp_path, case)
    if name := {"albert": "albert_config.json", "nezha": "bert_config.json"}.get(case):
        values = json.loads((source / "encoder/config.json").read_text())
        kept = "_size$|^num_|^max_position|^inner_group"
        values = {key: value for key, value in values.items() if re.search(kept, key)}
        values |= {"hidden_act": "gelu", "use_relative_position": case == "nezha"}
        (tmp_path / name).write_text(json.dumps(values))
    weights = weights_of(tmp_path)
    assert weights.config.family == case
    assert_matches(
        weights.build_encoder()(inputs_of(source))["sequence_output"], source / "encoder.npz"
    )
    weights.check_unused(encoder_weights(weights.build_encoder()), trains=False)
