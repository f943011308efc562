"""Models as the forks of the original keep them."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import UserError
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.model.config import BertConfig
from bert_tf.model.names import WORD_EMBEDDINGS
from tests import tf1_forks
from tests.checkpoints.probing import assert_alike, words_of
from tests.support import MICRO, assert_same_tensors, copy_model, run, tensors_in
from tests.tf1_forks import FORKS, POOLED, TOKENS, freeze, session, weight

CONFIG = MICRO / "bert_config.json"
SHOWN = dataclasses.replace(BertConfig.read(str(CONFIG)), initializer_range=0.02)


def test_albert_zh_is_a_bert_with_one_block_and_a_table_in_two_factors(pretrained, tmp_path):
    """Its code multiplies each word's row by `word_embeddings_2`, and loops over `layer_shared`."""
    plain = tensors_in(pretrained)
    rows, size = plain[WORD_EMBEDDINGS].shape
    random = np.random.default_rng(0)
    table, factor = (random.normal(0, 0.3, s).astype(np.float32) for s in ((rows, 4), (4, size)))
    stored = {
        n.replace("layer_0", "layer_shared"): v for n, v in plain.items() if "layer_1" not in n
    }
    stored |= {WORD_EMBEDDINGS: table, f"{WORD_EMBEDDINGS}_2": factor}
    bundle.write(str(tmp_path / "zh/albert_model.ckpt"), stored)
    shutil.copy(MICRO / "vocab.txt", tmp_path / "zh")
    with pytest.raises(UserError, match="only its config can count them"):
        opened(tmp_path / "zh")
    values = json.loads(CONFIG.read_text()) | {"embedding_size": 4, "ln_type": "postln"}
    (tmp_path / "zh/albert_config_tiny.json").write_text(json.dumps(values))

    plain |= {n.replace("layer_0", "layer_1"): v for n, v in plain.items() if "layer_0" in n}
    expected = shutil.copytree(pretrained, tmp_path / "plain")
    bundle.write(str(expected / "model.ckpt-300"), plain | {WORD_EMBEDDINGS: table @ factor})
    ours, theirs = (words_of(folder)["masked_lm"] for folder in (tmp_path / "zh", expected))
    assert_alike(ours, theirs.numpy())


def opened(path, **options):
    flags = {name: str(value) for name, value in options.items()}
    return open_weights(ModelOptions(init_checkpoint=str(path), **flags))


@pytest.fixture(scope="module")
def classifier():
    tensors = tensors_in(MICRO / "classifier")
    return {n: v for n, v in tensors.items() if "adam" not in n and n != "global_step"}


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    with session() as graph:
        return freeze(graph, tmp_path_factory.mktemp("frozen") / "model.pb", "loss/Softmax")


@pytest.fixture
def written(tmp_path):
    def write(tensors):
        bundle.write(str(tmp_path / "model.ckpt"), tensors)
        return opened(tmp_path, bert_config_file=CONFIG)

    return write


@pytest.mark.parametrize("name", ["served_ids", "served_examples/saved_model.pb", "frozen"])
def test_a_graph_gives_its_weights_config_and_length(name, frozen, classifier):
    model = opened(frozen if name == "frozen" else FORKS / name)
    assert_same_tensors({n: v for n, v in model.tensors.items() if n != "global_step"}, classifier)
    assert model.config == SHOWN
    assert model.metadata.settings_of("classification") == {"max_seq_length": 40}
    model.check_unused(classifier, trains=False)


@pytest.mark.parametrize("name", ["served_examples", "frozen"])
def test_a_graph_predicts_as_the_original_did(name, frozen, tmp_path):
    flags = {"task_name": "mrpc", "vocab_file": MICRO / "vocab.txt"}
    path, expected = frozen if name == "frozen" else FORKS / name, tf1_forks.mrpc_records()[2]
    data = {"data_dir": MICRO / "mrpc", "do_predict": True, "output_dir": tmp_path}
    run("run_classifier", init_checkpoint=path, **flags, **data)
    np.testing.assert_allclose(np.loadtxt(tmp_path / "test_results.tsv"), expected, atol=1e-5)
    row = (MICRO / "mrpc/test.tsv").read_text().splitlines()[1].split("\t")
    (answer,) = bert_tf.load(path, **flags).predict(row[3:4], row[4:5])
    np.testing.assert_allclose(answer["probabilities"], expected[0], atol=1e-5)


def test_a_hub_module_brings_its_vocabulary_and_casing(tmp_path):
    stored = tensors_in(MICRO / "pretrained")
    encoder = {n: v for n, v in stored.items() if n.startswith("bert/") and "adam" not in n}
    for path in (
        FORKS / "hub_module",
        shutil.make_archive(tmp_path / "m", "zip", FORKS, "hub_module"),
    ):
        model = opened(path)
        assert_same_tensors(model.tensors, encoder)
        assert model.config == SHOWN
        assert (len(model.tokenizer.vocabulary), model.metadata.do_lower_case) == (99, True)


def test_a_folder_gives_its_newest_version_or_its_one_graph(frozen, tmp_path):
    shutil.copytree(FORKS / "hub_module", tmp_path / "999")
    shutil.copytree(FORKS / "served_ids", tmp_path / "1570000000")
    assert "output_bias" in opened(tmp_path).tensors
    assert "output_bias" in opened(frozen.parent).tensors
    for name in ("a.pb", "b.pb"):
        (tmp_path / name).write_bytes(frozen.read_bytes()[:5000])
    with pytest.raises(UserError, match=r"several models: a.pb, b.pb"):
        opened(tmp_path)
    with pytest.raises(UserError, match=r"a.pb is not a whole"):
        opened(tmp_path / "a.pb")


def test_a_config_that_the_graph_contradicts_is_refused(tmp_path):
    values = json.loads(CONFIG.read_text()) | {"num_attention_heads": 8}
    (tmp_path / "config.json").write_text(json.dumps(values))
    with pytest.raises(UserError, match=r"num_attention_heads \d, but the config says 8"):
        opened(FORKS / "served_ids", bert_config_file=tmp_path / "config.json")


def test_a_checkpoint_with_no_config_asks_for_what_its_files_cannot_tell(tmp_path):
    with pytest.raises(UserError, match="cannot tell num_attention_heads or hidden_act") as error:
        opened(MICRO / "classifier")
    sizes = json.loads(re.search("{.*}", str(error.value))[0])
    assert len(sizes) == 6
    assert sizes.items() <= json.loads(CONFIG.read_text()).items()
    with session() as graph:
        tf1_forks.v1.train.Saver().save(graph, str(tmp_path / "model.ckpt"))
    assert opened(tmp_path).config == SHOWN


@pytest.mark.parametrize("scope", ["bert_1/", "model/bert/", "model/text/", ""])
def test_an_encoder_under_any_scope_loads(written, classifier, scope):
    outer = "model/" if "model/" in scope else ""
    names = {n: scope + n[5:] if n.startswith("bert/") else outer + n for n in classifier}
    assert_same_tensors(written({names[n]: v for n, v in classifier.items()}).tensors, classifier)


def test_a_checkpoint_with_no_pooler_loads(written, classifier, caplog):
    model = written({n: v for n, v in classifier.items() if "pooler" not in n})
    model.build_encoder()
    assert "has no pooler" in caplog.text
    assert model.metadata.task.name == "tagging"  # Its head cannot have read the pooler.


def test_a_head_that_never_trained_the_pooler_is_no_classifier(written):
    tensors = tensors_in(MICRO / "classifier")
    assert written(tensors).metadata.task is None
    tensors = {n: v for n, v in tensors.items() if not re.search("pooler.*adam", n)}
    assert written(tensors).metadata.task.name == "tagging"


def test_slots_counters_and_pretraining_heads_are_no_change(written, classifier, caplog):
    extra = {n: v for n, v in tensors_in(MICRO / "pretrained").items() if n.startswith("cls/")}
    for slot in ("Adam", "Adam_1", "AdamWeightDecayOptimizer_1", "lamb_m", "accum_grad", "m"):
        extra |= {f"{name}/{slot}": value for name, value in classifier.items()}
    extra |= {"beta1_power": 0.5, "train/beta2_power": 0.5, "loss_scale": 8.0, "epoch": 3}
    written(classifier | extra).check_unused(classifier, trains=False)
    assert "WARNING" not in caplog.text


@pytest.mark.parametrize("name", ["lstm/kernel", "bert/encoder/layer_0/adapter/kernel", "scale"])
def test_unused_weights_are_listed_and_stop_a_prediction(written, classifier, name, caplog):
    model = written(classifier | {name: np.ones(2, "f"), f"{name}/adam_m": np.ones(2, "f")})
    with pytest.raises(UserError, match=rf"does not use: {name}\. "):
        model.check_unused(classifier, trains=False)
    model.check_unused(classifier, trains=True)
    assert f"does not use: {name}." in caplog.text
    encoder = [n for n in classifier if n.startswith("bert/")]
    if name.startswith("bert/"):
        with pytest.raises(UserError, match=name):
            model.check_unused(encoder, trains=False)
    else:
        model.check_unused(encoder, trains=False)


def test_a_graph_shows_a_head_that_has_the_originals_names_but_not_its_sums(tmp_path, classifier):
    def head(name, vectors, last):
        with session() as graph:
            kernel, bias = map(
                graph.graph.get_tensor_by_name, ("output_weights:0", "output_bias:0")
            )
            logits = tf.matmul(vectors(graph.graph.get_tensor_by_name), kernel, transpose_b=True)
            return opened(freeze(graph, tmp_path / f"{name}.pb", last(logits + bias).name))

    mean = head("mean", lambda get: tf.reduce_mean(get(TOKENS), 1), tf.nn.softmax)
    with pytest.raises(UserError, match="output_weights reads Mean"):
        mean.check_unused(classifier, trains=False)
    multi = head("multi", lambda get: tf.nn.dropout(get(POOLED), 0.1), tf.sigmoid)
    assert (multi.head_change, multi.metadata.task.settings["label_type"]) == (None, "multi")


def test_a_frozen_graph_keeps_the_weights_of_a_changed_head(tmp_path, classifier):
    with session() as graph:
        hidden = graph.graph.get_tensor_by_name(POOLED) @ weight(graph, "fc/W", 32, 3)
        model = opened(freeze(graph, tmp_path / "model.pb", hidden.name))
    with pytest.raises(UserError, match=r"does not use: fc/W\. "):
        model.check_unused(classifier, trains=False)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_a_cut_off_checkpoint_names_the_last_whole_one(tmp_path, suffix, caplog):
    folder = copy_model("pretrained", tmp_path / "run")
    tensors = tensors_in(folder)
    for step in (400, 500):
        bundle.write(bundle.step_prefix(str(folder), step), tensors)
        (path := folder / f"model.ckpt-{step}.{suffix}").write_bytes(path.read_bytes()[:999])
    (folder / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-500"\n')
    with pytest.raises(UserError, match=r"name \S+ckpt-300 as .* remove \S+ckpt-500\.\* "):
        opened(folder).build_encoder()
    for path in folder.glob("model.ckpt-[45]00.*"):
        path.unlink()
    assert opened(folder).origin.endswith("ckpt-300")
    assert "ckpt-500 is missing" in caplog.text
