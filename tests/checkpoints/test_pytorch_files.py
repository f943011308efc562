"""What PyTorch and PEFT wrote opens without them, and no file runs code."""

import collections
import io
import json
import os
import pickle
import random
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints.huggingface import torch_files
from bert_tf.errors import UserError
from tests import transformers_records
from tests.checkpoints.probing import assert_alike, logits_of, weights_of

FORMS = ["zip", "older", "wrapped", "parameters", "views", "float16", "bfloat16"]
FORMS += ["shards", "safe_shards"]


def record(path):
    root = path.with_name("recording")
    script = Path(__file__).with_name("make_pytorch_folders.py")
    subprocess.check_call([os.environ["TORCH_PYTHON"], script, root])
    shutil.make_archive(str(path).removesuffix(".tar.xz"), "xztar", root)


@pytest.fixture(scope="module", params=transformers_records.SOURCES)
def archive(request, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("pytorch")
    return transformers_records.path_of("pytorch.tar.xz", request.param, scratch, record)


@pytest.fixture
def models(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)  # The adapters name their base model by a relative path.
    return tmp_path


def change(path, **values):
    path.write_text(json.dumps(json.loads(path.read_text()) | values))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_logits_of_transformers(models, form):
    assert_alike(logits_of(form), np.load(f"{form}/logits.npy"))


def test_a_file_may_have_any_name_and_googles_name_for_its_config(models):
    os.rename("zip/pytorch_model.bin", "zip/best.pt")
    values = json.loads(Path("zip/config.json").read_text())
    del values["model_type"]
    Path("zip/config.json").unlink()
    Path("zip/bert_config.json").write_text(json.dumps(values))
    Path("zip/training_args.bin").write_bytes(b"")
    for name in ("zip", "zip/best.pt"):
        assert_alike(logits_of(name), np.load("zip/logits.npy"))


def test_a_config_json_from_elsewhere_is_read_as_transformers_reads_it(models):
    values = json.loads(Path("older/config.json").read_text())
    del values["model_type"]
    Path("older/config.json").write_text(json.dumps(values))
    assert weights_of("zip", bert_config_file="older/config.json").config.hidden_act == "gelu_erf"


@pytest.mark.parametrize("adapter", ["classifier", "tagger", "scaled", "dora"])
def test_an_adapter_gives_the_logits_of_peft(models, adapter, caplog):
    assert_alike(logits_of(adapter, labels=list("abc")), np.load(f"{adapter}/logits.npy"))
    assert "unknown" not in caplog.text


def test_an_adapter_beside_its_base_is_not_overlooked(models):
    shutil.copytree("classifier", "base", dirs_exist_ok=True)
    change(models / "base/adapter_config.json", base_model_name_or_path="gone")
    assert_alike(logits_of("base", labels=list("abc")), np.load("classifier/logits.npy"))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"peft_type": "IA3"}, "peft_type"),
        ({"init_lora_weights": "pissa"}, "also changed the base model"),
        ({"layer_replication": [[0, 2]]}, "layer_replication"),
        ({"base_model_name_or_path": "./gone"}, "needs its base model"),
        ({"base_model_name_or_path": "tagger"}, "a whole model"),
        ({"base_model_name_or_path": "ram://base"}, "no URL"),
    ],
)
def test_an_adapter_that_cannot_be_merged_is_refused(models, values, message):
    change(models / "classifier/adapter_config.json", **values)
    with pytest.raises(UserError, match=message):
        weights_of("classifier")


def test_lora_matrices_without_their_config_are_refused(models):
    shutil.copy("classifier/adapter_model.safetensors", "zip/weights.safetensors")
    with pytest.raises(UserError, match="not their scale"):
        weights_of("zip/weights.safetensors")


def test_a_missing_shard_is_named(models):
    shard = sorted(Path("shards").glob("*.bin"))[1]
    shard.unlink()
    with pytest.raises(UserError, match=shard.name):
        weights_of("shards")


def test_a_pointer_of_git_lfs_is_explained(models):
    Path("zip/pytorch_model.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError, match="git lfs pull"):
        bert_tf.load("zip")


def write_zip(path, pickled, members=()):
    with zipfile.ZipFile(path, "w") as file:
        for name, data in {"data.pkl": pickled, **dict(members)}.items():
            file.writestr(f"archive/{name}", data)


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("is_zip", [True, False])
def test_a_function_is_refused_by_name_and_not_called(tmp_path, is_zip):
    pickled = pickle.dumps(collections.OrderedDict(weight=Trap(tmp_path / "ran")), 2)
    path = tmp_path / "pytorch_model.bin"
    write_zip(path, pickled) if is_zip else path.write_bytes(pickled)
    with pytest.raises(UserError, match=r"asks for posix\.mkdir"):
        weights_of(tmp_path)
    assert not (tmp_path / "ran").exists()
    pickle.loads(pickled)
    assert (tmp_path / "ran").exists()


def tensor(length, shape, strides):
    """The pickle of a dict with one tensor, in the text protocol."""
    sizes = "".join(f"({''.join(f'I{n}{chr(10)}' for n in axes)}t" for axes in (shape, strides))
    storage = f"(Vstorage\nctorch\nFloatStorage\nV0\nVcpu\nI{length}\ntQ"
    return f"(Vw\nctorch._utils\n_rebuild_tensor\n({storage}I0\n{sizes}tRd.".encode()


def test_the_pickle_that_the_next_test_varies_is_read(tmp_path):
    write_zip(tmp_path / "a.bin", tensor(2, [2], [1]), {"data/0": np.float32([3, 4]).tobytes()})
    assert torch_files.read(str(tmp_path / "a.bin"))["w"]().tolist() == [3, 4]


@pytest.mark.parametrize(
    "pickled",
    [
        tensor(10**12, [10**12], [1]),
        tensor(2, [10**6, 10**6], [0, 0]),
        tensor(2, [2], [10**6]),
        b"\x80\x04\x96" + (10**12).to_bytes(8, "little") + b".",  # A bytearray.
        b"\x80\x02}r\xff\xff\xff\x7f.",  # A place in the memo.
    ],
)
def test_sizes_that_a_file_only_claims_are_refused(tmp_path, pickled):
    write_zip(tmp_path / "a.bin", pickled, {"data/0": bytes(8)})
    with pytest.raises(UserError, match="corrupt"):
        torch_files.read(str(tmp_path / "a.bin"))["w"]()


@pytest.mark.parametrize("form", ["zip", "older"])
def test_a_damaged_file_never_gives_a_traceback(models, form):
    whole = Path(form, "pytorch_model.bin").read_bytes()
    draw = random.Random(0)
    refused = 0
    for trial in range(200):
        data = io.BytesIO(whole[: draw.randrange(len(whole)) if trial % 4 == 0 else None])
        data.seek(draw.randrange(3000))
        data.write(draw.randbytes(2))
        Path("a.bin").write_bytes(data.getvalue())
        try:
            for reader in torch_files.read("a.bin").values():
                reader()
        except UserError:
            refused += 1
    assert refused >= 50
