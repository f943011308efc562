"""Every setting of a model from elsewhere is honoured, refused by name, or warned of."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

import bert_tf
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.huggingface import config_json
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.embedding.task import Embedding
from bert_tf.tasks.table import reading_of
from tests.support import copy_model, run

TEXT = "Ada lifted the red kettle."
DEBERTA = {"model_type": "deberta", "relative_attention": True, "position_biased_input": False}


@pytest.fixture(scope="module")
def exported_classifier(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("hub")
    source = copy_model("classifier", scratch / "run")
    run("export", model_dir=source, export_dir=scratch / "hub", format="huggingface")
    return scratch / "hub"


@pytest.fixture
def hub(exported_classifier, tmp_path):
    return shutil.copytree(exported_classifier, tmp_path / "hub")


def change(path, **values):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | values))


def keep_outputs(folder, count):
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    head = {n: tensors.pop(n)[:count] for n in ("classifier.weight", "classifier.bias")}
    safetensors.numpy.save_file(tensors | (head if count else {}), folder / "model.safetensors")


def as_sentence_model(folder, *modules):
    keep_outputs(folder, 0)
    listed = [
        {"path": f"{n}_{kind}" * bool(n), "type": f"sentence_transformers.models.{kind}"}
        for n, kind in enumerate(["Transformer", "Pooling", *modules])
    ]
    (folder / "modules.json").write_text(json.dumps(listed))
    change(folder / "1_Pooling/config.json", pooling_mode_mean_tokens=True)


def weights_of(folder):
    return open_weights(ModelOptions(init_checkpoint=str(folder)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"is_decoder": True}, "is_decoder is true"),
        ({"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ({"pruned_heads": {"0": [1]}}, "pruned_heads"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ({"hidden_act": "silu"}, "hidden_act is 'silu'"),
        ({"model_type": "gpt2"}, "'gpt2'. bert-tf runs BERT, RoBERTa, .*, ModernBERT.$"),
        ({"model_type": "albert", "inner_group_num": 2}, "inner_group_num"),
        ({"model_type": "xlnet", "attn_type": "uni"}, "attn_type"),
        ({"model_type": "big_bird", "rescale_embeddings": True}, "rescale_embeddings"),
        ({"model_type": "deberta"}, "relative_attention is false"),
        (DEBERTA | {"pos_att_type": "c2p"}, "pos_att_type"),
        (DEBERTA | {"pos_att_type": "c2p|p2c", "embedding_size": 8}, "embedding_size"),
    ],
)
def test_a_network_that_we_do_not_compute_is_refused_by_name(values, message):
    with pytest.raises(UserError, match=f"^c.json: .*{message}"):
        config_json.to_config(values, "c.json")


def test_only_an_unknown_setting_gets_a_warning(caplog):
    config_json.to_config({"_name_or_path": "x", "pruned_heads": {}, "pooler_type": "x"}, "c.json")
    assert not caplog.messages
    config_json.to_config({"rope_theta": 1e4}, "c.json")
    assert "c.json: ignoring the unknown settings rope_theta." in caplog.text


def test_length_dropout_and_epsilon_are_honoured_also_in_exports(hub, tmp_path):
    change(hub / "config.json", classifier_dropout=0.3, layer_norm_eps=1e-3)
    change(hub / "tokenizer_config.json", model_max_length=21)
    for form in ("huggingface", "release"):
        run("export", model_dir=hub, export_dir=tmp_path / form, format=form)
    for folder in (hub, tmp_path / "huggingface", tmp_path / "release"):
        weights = weights_of(folder)
        task = reading_of(Classification).resolve(weights, {"labels": ["a", "b"]})
        assert (task.max_seq_length, task.head_dropout) == (21, 0.3)
        assert weights.config.layer_norm_eps == 1e-3
    assert json.loads((tmp_path / "release/bert_tf.json").read_text())["format_version"] == 2


def test_a_cross_encoders_sigmoid_is_applied(hub):
    keep_outputs(hub, 1)
    (raw,) = bert_tf.load(hub).predict([TEXT], ["red"])
    change(
        hub / "config_sentence_transformers.json",
        activation_fn="torch.nn.modules.activation.Sigmoid",
    )
    model = bert_tf.load(hub)
    assert model.task.takes_pairs
    (squashed,) = model.predict([TEXT], ["red"])
    assert squashed["probabilities"] == pytest.approx([1 / (1 + np.exp(-raw["score"]))])


def test_several_regression_outputs_are_refused(hub, tmp_path):
    change(hub / "config.json", problem_type="regression")
    with pytest.raises(UserError, match="problem_type is regression, with 2 outputs"):
        bert_tf.load(hub)
    with pytest.raises(UserError, match="problem_type is regression"):
        run("export", model_dir=hub, export_dir=tmp_path / "out", format="huggingface")


def test_a_sentence_models_prompt_dense_layer_and_truncation(hub, tmp_path, caplog):
    as_sentence_model(hub)
    (plain,) = bert_tf.load(hub).predict([f"old : {TEXT}"])
    kernel = np.random.default_rng(0).normal(0, 0.2, (6, 32)).astype("f")
    expected = np.tanh(kernel @ plain["embedding"] + 0.5)
    expected = (expected / np.linalg.norm(expected))[:4]

    modules = json.loads((hub / "modules.json").read_text())
    modules += [
        {"path": f"{n}_{k}", "type": f"sentence_transformers.models.{k}"}
        for n, k in ((2, "Dense"), (3, "Normalize"))
    ]
    (hub / "modules.json").write_text(json.dumps(modules))
    change(hub / "2_Dense/config.json", in_features=32, out_features=6)
    dense = {"linear.weight": kernel, "linear.bias": np.full(6, 0.5, "f")}
    safetensors.numpy.save_file(dense, hub / "2_Dense/model.safetensors")
    prompts = {"prompts": {"query": "old : ", "passage": "new : "}, "default_prompt_name": "query"}
    change(hub / "config_sentence_transformers.json", truncate_dim=4, **prompts)
    run("export", model_dir=hub, export_dir=tmp_path / "again", format="huggingface")
    for folder in (hub, tmp_path / "again"):
        (found,) = bert_tf.load(folder).predict([TEXT])
        np.testing.assert_allclose(found["embedding"], expected, atol=1e-6)
    assert "does not add for you: {'passage': 'new : '}" in caplog.text


@pytest.mark.parametrize(
    ("modules", "pooling", "prompt", "message"),
    [
        (["LayerNorm"], {}, "", "lists Transformer, Pooling, LayerNorm"),
        (["Dense"], {}, "", "Dense module has no model.safetensors"),
        ([], {"pooling_mode_max_tokens": True}, "", "mean_tokens and max_tokens"),
        ([], {"pooling_mode": "lasttoken"}, "", "lasttoken"),
        ([], {"include_prompt": False}, "old ", "include_prompt"),
        ([], {}, "old", "changes the text's first token"),
    ],
)
def test_a_sentence_model_that_we_do_not_compute_is_refused(hub, modules, pooling, prompt, message):
    as_sentence_model(hub, *modules)
    change(hub / "1_Pooling/config.json", **pooling)
    change(
        hub / "config_sentence_transformers.json", prompts={"q": prompt}, default_prompt_name="q"
    )
    with pytest.raises(UserError, match=f"{message}.*--pooling"):
        reading_of(Embedding).resolve(weights_of(hub), {})
    assert reading_of(Embedding).resolve(weights_of(hub), {"pooling": "max"}).pooling == "max"
