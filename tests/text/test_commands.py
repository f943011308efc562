"""A tokenizer's settings go through training, resuming, records and every export."""

import json

import numpy as np
import pytest

import bert_tf
from bert_tf.checkpoints import folder, resize_embeddings
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.errors import UserError
from bert_tf.model.names import WORD_EMBEDDINGS
from bert_tf.pretraining.vocabularies import add_words
from tests.support import MICRO, MICRO_FILES, copy_model, records_in, run, tensors_in
from tests.text.hub_folders import make, read

FLAGS = {"special_tokens": "[E1],[/E1]", "strip_accents": False}
TEXT = "[E1]Émile[/E1] lifted the red kettle."


def opened(model, **flags):
    return folder.open_weights(ModelOptions(init_checkpoint=str(model), **flags))


def test_a_new_token_starts_as_the_mean_of_its_pieces(pretrained):
    before, after = opened(pretrained), opened(pretrained, special_tokens=["red-ada", "kettle"])
    old, new = before.tensors[WORD_EMBEDDINGS], after.tensors[WORD_EMBEDDINGS]
    assert (
        after.config.vocab_size == len(after.tensors["cls/predictions/output_bias"]) == len(old) + 1
    )
    np.testing.assert_array_equal(new[:-1], old)
    np.testing.assert_allclose(new[-1], old[before.tokenizer.encode("red-ada")].mean(axis=0))
    longer = add_words(after, ["kettles"]).tokenizer
    assert longer.encode("red-ada") == [len(old)]
    assert len(longer.encode("Kettles")) == 1


def test_load_tokenizer_takes_a_bare_vocabulary(micro_tokenizer):
    assert bert_tf.load_tokenizer(MICRO / "vocab.txt").encode(TEXT) == micro_tokenizer.encode(TEXT)


def test_a_refused_tokenizer_leaves_the_encoder_usable(tmp_path):
    model = copy_model("pretrained", tmp_path / "model")
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "BertJapaneseTokenizer"}')
    assert bert_tf.load_encoder(model).config.num_hidden_layers == 2
    with pytest.raises(UserError, match="BertJapaneseTokenizer is not supported"):
        bert_tf.fill_mask(model, "Ada [MASK] it.")


def test_records_keep_special_tokens_whole(tmp_path, micro_tokenizer):
    (tmp_path / "corpus.txt").write_text(f"{TEXT}\n" * 4)
    files = {"input_file": tmp_path / "corpus.txt", "output_file": tmp_path / "records"}
    run("create_pretraining_data", vocab_file=MICRO / "vocab.txt", num_workers=1, **files, **FLAGS)
    records = records_in(tmp_path / "records")
    found = {n for r in records for n in r.features.feature["input_ids"].int64_list.value}
    assert {len(micro_tokenizer.vocabulary), len(micro_tokenizer.vocabulary) + 1} <= found


@pytest.mark.slow
def test_flags_are_stored_resumed_and_exported(colour_flags, tmp_path):
    flags = colour_flags | MICRO_FILES | FLAGS | {"output_dir": tmp_path / "run", "do_eval": False}
    run("run_classifier", **flags | {"num_train_epochs": 1})
    step = tensors_in(tmp_path / "run")["global_step"]
    run("run_classifier", **flags | {"num_train_epochs": 2})
    assert tensors_in(tmp_path / "run")["global_step"] == 2 * step
    without_tokens = {name: value for name, value in flags.items() if name not in FLAGS}
    run("run_classifier", **without_tokens | {"do_train": False, "do_eval": True})
    with pytest.raises(UserError, match="special_tokens: "):
        run("run_classifier", **flags | {"num_train_epochs": 3, "special_tokens": "[E2]"})
    assert json.loads((tmp_path / "run/bert_tf.json").read_text())["format_version"] == 2

    model = bert_tf.load(tmp_path / "run")
    assert [token.piece for token in model.tokenizer.tokenize(TEXT)][:3] == [
        "[E1]",
        "[UNK]",
        "[/E1]",
    ]
    for form in ("saved_model", "onnx", "huggingface", "release"):
        run("export", model_dir=tmp_path / "run", export_dir=tmp_path / form, format=form)
        (found,), (expected,) = bert_tf.load(tmp_path / form).predict([TEXT]), model.predict([TEXT])
        assert found["probabilities"] == pytest.approx(expected["probabilities"], abs=1e-5), form


@pytest.mark.slow
@pytest.mark.parametrize("family", ["roberta", "xlm-roberta"])
def test_a_tagger_learns_and_is_served_with_a_relatives_tokenizer(
    pretrained, tagger_flags, tmp_path, family
):
    weights, tokenizer = opened(pretrained), read(make(tmp_path / "files", family))
    size = weights.config.vocab_size
    parts = {number: [number % size] for number in range(size, len(tokenizer.vocabulary))}
    folder.write_release(str(tmp_path / "model"), resize_embeddings.grow(weights, tokenizer, parts))
    flags = {"init_checkpoint": tmp_path / "model", "output_dir": tmp_path / "run"}
    run("run_tagger", **tagger_flags | flags, export_dir=tmp_path / "export")
    for model in ("run", "export"):
        (found,) = bert_tf.load(tmp_path / model).predict(["Ada  lifted the\nred kettle."])
        assert found["entities"][0]["text"] == "Ada"
