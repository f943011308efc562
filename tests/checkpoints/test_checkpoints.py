import json
import re
import shutil
import zipfile

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

import bert_tf
from bert_tf import UserError, storage
from bert_tf.checkpoints import locate
from bert_tf.checkpoints.families import FAMILIES
from bert_tf.checkpoints.folder import open_weights
from bert_tf.checkpoints.huggingface import stores, weight_files
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tf1 import bundle
from bert_tf.model.names import encoder_weights
from bert_tf.outputs import Folder
from tests.support import (
    MICRO,
    TINY,
    assert_same_tensors,
    copy_model,
    needs_shared,
    release_folder,
    tensors_in,
)


def weights_of(path):
    return {n: w.numpy() for n, w in encoder_weights(bert_tf.load_encoder(path)).items()}


@pytest.fixture(scope="module")
def stored():
    tensors = tensors_in(MICRO / "pretrained")
    return {n: v for n, v in tensors.items() if n.startswith("bert/") and "adam" not in n}


@pytest.fixture
def folder(tmp_path):
    return copy_model("pretrained", tmp_path / "model")


@pytest.mark.parametrize("suffix", ["", ".index", ".meta", ".data-00000-of-00001"])
def test_any_file_of_a_checkpoint_names_it(pretrained, stored, suffix, caplog):
    assert_same_tensors(weights_of(pretrained / f"model.ckpt-300{suffix}"), stored)
    assert f"Loading {pretrained}/model.ckpt-300 " in caplog.text


def test_a_zip_and_a_moved_folder(folder, stored, tmp_path):
    (folder / "checkpoint").write_text('model_checkpoint_path: "/gone/model.ckpt-300"\n')
    bundle.write(str(folder / "model.ckpt-999"), {"other": 1})
    assert_same_tensors(weights_of(folder), stored)
    assert_same_tensors(weights_of(shutil.make_archive(folder, "zip", tmp_path, "model")), stored)


def test_a_zip_cannot_write_outside_or_be_too_large(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "bad.zip", "w") as archive:
        archive.writestr("../" * 9 + str(tmp_path / "escaped"), "text")
    with pytest.raises(UserError, match="holds no checkpoint"):
        locate.locate(str(tmp_path / "bad.zip"))
    assert not (tmp_path / "escaped").exists()
    monkeypatch.setattr(locate, "MAX_UNPACKED_BYTES", 3)
    with pytest.raises(UserError, match="unpacks to over"):
        locate.locate(str(tmp_path / "bad.zip"))


def test_a_common_scope_is_dropped_and_said(folder, stored, caplog):
    scoped = {f"module/{name}": value for name, value in stored.items()}
    bundle.write(str(folder / "hub"), scoped | {"loss/output_bias": np.zeros(2, "f")})
    assert_same_tensors(weights_of(folder / "hub"), stored)
    assert "output_bias" in bundle.Checkpoint(str(folder / "hub"))
    assert re.search("scope .*module/", caplog.text)


def test_a_missing_tensor_or_a_wrong_shape_stops_the_load(folder, stored):
    name = "bert/encoder/layer_1/output/dense/bias"
    bundle.write(str(folder / "short"), {n: v for n, v in stored.items() if n != name})
    with pytest.raises(UserError, match=f"lacks {name}"):
        weights_of(folder / "short")
    bundle.write(str(folder / "wide"), stored | {name: np.zeros(33, "f")})
    with pytest.raises(UserError, match=rf"{name} has shape \(33,\)"):
        weights_of(folder / "wide")


def test_a_file_with_no_tensors_never_gives_random_weights(tmp_path):
    (tmp_path / "config.json").write_text('{"vocab_size": 9}')
    safetensors.numpy.save_file({}, tmp_path / "model.safetensors")
    with pytest.raises(UserError, match="holds no weights"):
        weights_of(tmp_path)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("scheme", ["", "ram://"])
def test_safetensors_of_any_precision_are_read_from_a_disk_or_a_bucket(tmp_path, scheme, dtype):
    stored = {"pooler.dense.weight": np.array([[1, 2.5]], dtype), "position_ids": np.arange(2)}
    path, data = f"{scheme}{tmp_path}/model.safetensors", safetensors.numpy.save(stored)
    with storage.writing(path) as file:
        file.write(data)
    weights = weight_files.HuggingFaceTensors(stores.read(path), {}, FAMILIES["bert"])
    assert_same_tensors(weights, {"bert/pooler/dense/kernel": [[1], [2.5]]})
    assert weights["bert/pooler/dense/kernel"].dtype == np.float32
    with storage.writing(path) as file:
        file.write(data[:-1])
    with pytest.raises(UserError, match=f"{re.escape(path)} is missing, truncated or corrupt"):
        stores.read(path)


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
@pytest.mark.parametrize("damage", [lambda data: data[:999], lambda data: data[::-1]])
def test_a_damaged_file_is_named(folder, suffix, damage):
    path = folder / f"model.ckpt-300.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=f"model.ckpt-300.{suffix[:4]}.* truncated or corrupt"):
        weights_of(folder)


def test_a_vocabulary_may_be_shorter_than_the_table_but_not_longer(folder):
    pieces = (folder / "vocab.txt").read_text().splitlines()
    (folder / "vocab.txt").write_text("\n".join(pieces[:50]))
    assert len(bert_tf.load_tokenizer(folder).vocabulary) == 50
    (folder / "vocab.txt").write_text("\n".join([*pieces, "extra"]))
    with pytest.raises(UserError, match=r"100 tokens.*vocab_size is 99.*build_vocab"):
        bert_tf.load_tokenizer(folder)


def test_casing_follows_the_model_unless_overridden_on_purpose(folder):
    assert bert_tf.load_tokenizer(folder).do_lower_case
    with pytest.raises(UserError, match=r"contradicts the model.*--override_casing"):
        bert_tf.load_tokenizer(folder, do_lower_case=False)
    assert not bert_tf.load_tokenizer(
        folder, do_lower_case=False, override_casing=True
    ).do_lower_case
    (folder / "vocab.txt").write_text((MICRO / "vocab.txt").read_text().replace("\nb", "\nB"))
    assert not bert_tf.load_tokenizer(folder).do_lower_case
    (folder / "bert_tf.json").write_text('{"format_version": 1, "do_lower_case": true}')
    assert bert_tf.load_tokenizer(folder).do_lower_case


def test_a_later_format_is_refused(folder):
    (folder / "bert_tf.json").write_text('{"format_version": 999}')
    with pytest.raises(UserError, match="Upgrade bert-tf"):
        bert_tf.load_tokenizer(folder)


def test_a_hugging_face_folder_with_its_head(tmp_path):
    original, tensors = tensors_in(MICRO / "classifier"), {}
    for name, value in original.items():
        if "adam" not in name and name != "global_step":
            key = re.sub(r"/(kernel|gamma)$|(?<=_embeddings)$", "/weight", name)
            key = key.replace("beta", "bias").replace("layer_", "layer/").replace("/", ".")
            key = {"output_weights": "classifier.weight", "output_bias": "classifier.bias"}.get(
                key, key
            )
            tensors[key] = np.ascontiguousarray(value.T if name.endswith("kernel") else value)
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    config = json.loads((MICRO / "bert_config.json").read_text())
    config |= {"model_type": "bert", "id2label": {"0": "no", "1": "yes"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    shutil.copy(MICRO / "vocab.txt", tmp_path)

    predictor = bert_tf.load(tmp_path)
    assert predictor.task.labels == ("no", "yes")
    assert predictor.model.encoder.config.hidden_act == "gelu_erf"
    loaded = {name: weight.numpy() for name, weight in predictor.model.named_weights().items()}
    assert_same_tensors(loaded, {name: original[name] for name in loaded})
    assert len(predictor.predict(["Ada"], ["Boris"])) == 1

    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "gpt2"}))
    with pytest.raises(UserError, match="model_type is 'gpt2'"):
        bert_tf.load(tmp_path)


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("release", [TINY, "chinese_L-12_H-768_A-12"])
def test_a_release_name_downloads_googles_model(release):
    named, published = (
        open_weights(ModelOptions(init_checkpoint=str(n)))
        for n in (release, release_folder(release))
    )
    assert named.config == published.config
    assert named.tokenizer.do_lower_case
    assert named.tokenizer.vocabulary.ids == published.tokenizer.vocabulary.ids
    assert_same_tensors({n: named.tensors[n] for n in published.tensors}, dict(published.tensors))


@settings(max_examples=20)
@given(arrays.arrays("f", arrays.array_shapes(min_dims=0)))
def test_a_tensor_comes_back_bit_for_bit(tmp_path, value):
    bundle.write(str(tmp_path / "c"), {"a/b": value})
    assert bundle.Checkpoint(str(tmp_path / "c"))["a/b"].tobytes() == value.tobytes()


def test_the_newest_five_of_our_checkpoints_are_kept(tmp_path):
    bundle.write(
        bundle.step_prefix(str(tmp_path), 1), {"global_step": 1}
    )  # As Google's code would.
    for step in range(7, 14):
        bundle.write(
            bundle.step_prefix(str(tmp_path), step), {"global_step": step}, Folder(str(tmp_path))
        )
        bundle.list_steps(Folder(str(tmp_path)), step, None, bundle.Keeping())
    assert locate.checkpoints_in(str(tmp_path)) == [
        f"{tmp_path}/model.ckpt-{n}" for n in (1, *range(9, 14))
    ]
    assert len(list(tmp_path.glob("[!.]*"))) == 13
