"""Ids equal those of transformers itself."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
import tensorflow as tf

from bert_tf.checkpoints.tokenizers import huggingface_files, stored_tokenizers
from bert_tf.export.ops.tokenizer import GraphTokenizer
from bert_tf.text import windows
from tests import transformers_records
from tests.support import needs_torch
from tests.text.hub_folders import FAMILIES, HARD_TEXTS, make, read, write_json

pytestmark = pytest.mark.slow
PAIR = ["Ada lifted the red kettle.", "Who lifted it?"]
TEXTS = [
    *(text for text in HARD_TEXTS if "[MASK]" not in text),  # To us, markers are plain text.
    *("[E1]Ada[/E1] [E1] [e1] [unused1]", "Covid-19, COVID and covidé in New York or new york"),
    *("a <l>  b  <r> c<r> <l> ", " two\n\nlines,  ``quoted'' (1,000, it's) we'll \n", "URL url"),
]
ADDED = [
    *({"content": word} for word in ("covid", "Covid-19", "New York")),
    {"content": "<l>", "lstrip": True, "normalized": False},
    {"content": "<r>", "rstrip": True, "normalized": False},
]
SPECIAL = ["[E1]", "[/E1]", "[unused1]", "url"]
SETTINGS = {
    "cased": ("bert", {"do_lower_case": False}),
    "accents": ("bert", {"strip_accents": False}),
    "cased_unaccented": ("bert", {"do_lower_case": False, "strip_accents": True}),
    "chinese_words": ("bert", {"tokenize_chinese_chars": False}),
    "other_markers": ("bert", {"cls_token": "<s>", "sep_token": "</s>", "unk_token": "<pad>"}),
    "new_markers": ("bert", {"cls_token": "<c>", "additional_special_tokens": ["[E1]", "url"]}),
    "one_segment": ("bert", {"model_input_names": ["input_ids", "attention_mask"]}),
    "prefix_space": ("roberta", {"add_prefix_space": True}),
    "albert_cased": ("albert", {"do_lower_case": False, "keep_accents": True}),
    "albert_own_rules": ("albert", {"rules": {"q": "k", "x": "ks", "\t": " ", "\n": " ", "~": ""}}),
    "xlnet_own_rules": ("xlnet", {"rules": {"A": "a"}}),
    "deberta_uncased": ("deberta-v2", {"do_lower_case": True}),
    **{family: (family, {}) for family in ("bert", *FAMILIES)},
}
PUBLISHED = (
    *("FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "albert/albert-base-v2"),
    *("sentence-transformers/all-mpnet-base-v2", "google-bert/bert-base-multilingual-cased"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "answerdotai/ModernBERT-base",
)


def in_transformers(folders):
    job = {"texts": TEXTS, "pair": PAIR, "folders": {str(k): v for k, v in folders.items()}}
    line = [os.environ["TORCH_PYTHON"], Path(__file__).with_name("ids_in_transformers.py")]
    found = json.loads(
        subprocess.check_output(line, input=json.dumps(job).encode()).splitlines()[-1]
    )
    return {Path(folder): result for folder, result in found.items()}


def exported(folder, **flags):
    """As we write it back, after it has been through a model folder of ours."""
    ours, target = folder.with_name(f"{folder.name}.ours"), folder.with_name(f"{folder.name}.out")
    stored_tokenizers.write(str(ours), read(folder, **flags), stored_tokenizers.Metadata()).write(
        str(ours)
    )
    huggingface_files.write(str(target), read(ours))
    return target


def assert_same(tokenizer, expected, in_ops=False):
    found = list(map(tokenizer.encode, TEXTS))
    assert [t for t, a, b in zip(TEXTS, found, expected["ids"], strict=True) if a != b] == []
    if in_ops:
        assert GraphTokenizer(tokenizer).encode(tf.constant(TEXTS)).to_list() == found
    for texts, theirs in zip((PAIR, [PAIR[0], ""]), expected["windows"], strict=True):
        window = windows.join(*map(tokenizer.encode, texts), tokenizer.vocabulary)
        assert window.ids == theirs["input_ids"]
        segments = theirs.get("token_type_ids", [0] * len(theirs["input_ids"]))
        assert window.segments == segments


def record(path):
    """Each folder as it was made, and as transformers saves it with more tokens; and their ids."""
    root, jobs = path.with_name("recording"), {}
    root.mkdir()
    for name, (family, settings) in SETTINGS.items():
        folder = make(root / name, family, **settings)
        write_json(folder, config={"model_type": family, "vocab_size": 1000})
        jobs[folder] = jobs[exported(folder, special_tokens=SPECIAL)] = {}
        jobs[root / f"{name}.saved"] = {"copy_of": str(folder), "added": ADDED, "special": SPECIAL}
    older = write_json(
        make(root / "older"), special_tokens_map={"additional_special_tokens": ["[E1]"]}
    )
    size = len(read(make(root / "bert")).vocabulary)
    jobs[write_json(older, added_tokens={"[E1]": size, "covid": size + 1})] = {}
    found = {folder.name: result for folder, result in in_transformers(jobs).items()}
    for name in SETTINGS:
        found[f"{name}.out"]["files"] = transformers_records.contents_of(root / f"{name}.out")
        shutil.rmtree(root / f"{name}.out")
        shutil.rmtree(root / f"{name}.ours")
    write_json(root, results=found)
    shutil.make_archive(str(path).removesuffix(".tar.xz"), "xztar", root)


@pytest.fixture(scope="module", params=transformers_records.SOURCES)
def results(request, tmp_path_factory):
    root = tmp_path_factory.mktemp("tokenizers")
    path = transformers_records.path_of("tokenizers.tar.xz", request.param, root, record)
    shutil.unpack_archive(path, root)
    found = json.loads((root / "results.json").read_text())
    return root, {root / name: result for name, result in found.items()}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_folder_is_read_as_transformers_reads_it(results, name):
    root, expected = results
    for folder in (root / name, root / f"{name}.saved"):
        assert_same(read(folder), expected[folder], in_ops=folder.suffix == ".saved")


@pytest.mark.parametrize("name", SETTINGS)
def test_transformers_reads_what_we_write(results, name):
    root, expected = results
    written = exported(root / name, special_tokens=SPECIAL)
    found = transformers_records.contents_of(written)
    assert found == expected[written]["files"], "See tests/transformers_records.py."
    for suffix in ("ours", "out"):
        assert_same(read(root / f"{name}.{suffix}"), expected[root / f"{name}.out"])


def test_added_tokens_in_the_older_files(results):
    root, expected = results
    assert_same(read(root / "older"), expected[root / "older"])


@pytest.mark.large
@needs_torch
def test_published_tokenizers(tmp_path):
    patterns = ["config.json", "tokenizer*.json", "vocab.*", "merges.txt", "*.model", "special*"]
    folders = []
    for repository in PUBLISHED:
        cached = huggingface_hub.snapshot_download(repository, allow_patterns=patterns)
        wanted = shutil.ignore_patterns("*.safetensors")
        folders.append(shutil.copytree(cached, tmp_path / repository, ignore=wanted))
    for folder in folders[:3]:  # Also from the slow tokenizer's files alone.
        slow = shutil.ignore_patterns("tokenizer.json")
        folders.append(shutil.copytree(folder, f"{folder}.slow", ignore=slow))
    for folder, expected in in_transformers({folder: {} for folder in folders}).items():
        assert_same(read(folder), expected, in_ops=True)
