"""The settings of a tokenizer: read from a Hugging Face folder or from flags, and stored."""

import json
import shutil

import pytest

from bert_tf.checkpoints.metadata import Metadata
from bert_tf.checkpoints.options import ModelOptions
from bert_tf.checkpoints.tokenizers import huggingface_files, stored_tokenizers
from bert_tf.errors import UserError
from tests.support import MICRO, SHARED, needs_shared
from tests.text.hub_folders import HARD_TEXTS, make, read, write_json


def pieces(tokenizer, text):
    return " ".join(token.piece for token in tokenizer.tokenize(text))


def stored(folder, tokenizer):
    stored_tokenizers.write(str(folder), tokenizer, Metadata()).write(str(folder))
    return folder


@pytest.mark.parametrize(
    ("settings", "text", "expected"),
    [
        ({}, "Ada CAFÉ ΟΔΟΣ 你好", "ada c ##a ##f ##e οδοσ 你 好"),
        ({"do_lower_case": False}, "Ada café", "Ada café"),
        ({"strip_accents": False}, "CAFÉ 안녕", "café 안 ##녕"),
        ({"do_lower_case": False, "strip_accents": True}, "Café", "Cafe"),
        ({"tokenize_chinese_chars": False}, "你好", "你 ##好"),
        ({"unk_token": "<pad>"}, "😀", "<pad>"),
        ({"additional_special_tokens": ["[E1]"]}, "a[E1]b", "a [E1] b"),
    ],
)
def test_a_setting_is_honoured_stored_and_written_back(tmp_path, settings, text, expected):
    tokenizer = read(make(tmp_path / "theirs", **settings))
    ours = read(stored(tmp_path / "ours", tokenizer))
    huggingface_files.write(str(tmp_path / "back"), ours)
    for each in (tokenizer, ours, read(tmp_path / "back")):
        assert pieces(each, text) == expected
    assert json.loads((tmp_path / "ours/bert_tf.json").read_text())["format_version"] == 2


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"tokenizer_class": "BertJapaneseTokenizer"}, "BertJapaneseTokenizer is not supported"),
        ({"word_tokenizer_type": "mecab"}, 'word_tokenizer_type "mecab"'),
        ({"do_basic_tokenize": False}, "do_basic_tokenize false"),
        ({"never_split": ["[E1]", "[CLS]"]}, r"--special_tokens='\[E1\]'"),
        ({"truncation_side": "left"}, "--truncation=tail"),
        ({"auto_map": {"AutoTokenizer": ["own.Tokenizer"]}}, "auto_map"),
        ({"do_lower_case": "false"}, "Write true or false"),
        ({"additional_special_tokens": [{"content": "b", "single_word": True}]}, "single_word"),
        ({"additional_special_tokens": ["b"], "split_special_tokens": True}, "split_special"),
        ({"added_tokens_decoder": {"5000": {"content": "x1"}}}, "'x1' has the id 5000"),
        ({"added_tokens_decoder": ["x1"]}, "damaged"),
    ],
)
def test_a_setting_that_we_cannot_follow_is_refused_by_name(tmp_path, settings, named):
    with pytest.raises(UserError, match=named):
        read(make(tmp_path, **settings))


@pytest.mark.parametrize(
    ("part", "change", "named"),
    [
        ("normalizer", {"type": "NFKC"}, 'normalizer \\["NFKC"\\]'),
        ("normalizer", {"clean_text": False}, "clean_text false"),
        ("pre_tokenizer", {"type": "Whitespace"}, "pre_tokenizer"),
        ("post_processor", {"single": [{"Sequence": {"id": "A", "type_id": 0}}]}, "post_processor"),
        ("model", {"continuing_subword_prefix": "@@"}, "continuing_subword_prefix"),
        ("model", {"type": "WordLevel"}, "WordLevel"),
        ("model", {"vocab": {"other": 0}}, "hold different tokens"),
    ],
)
def test_a_part_of_tokenizer_json_is_refused_by_name(
    tmp_path, micro_tokenizer, part, change, named
):
    huggingface_files.write(str(tmp_path), micro_tokenizer)
    spec = json.loads((tmp_path / "tokenizer.json").read_text())
    with pytest.raises(UserError, match=named):
        read(write_json(tmp_path, tokenizer=spec | {part: spec[part] | change}))


def test_the_normalizer_decides_only_for_the_generic_class(tmp_path, caplog):
    huggingface_files.write(str(tmp_path), read(make(tmp_path / "a", do_lower_case=False)))
    for name, expected in (("PreTrainedTokenizerFast", "Ada"), ("BertTokenizerFast", "ada")):
        write_json(tmp_path, tokenizer_config={"tokenizer_class": name, "do_lower_case": True})
        assert pieces(read(tmp_path), "Ada") == expected
    assert caplog.text.count("says do_lower_case=False, but True is used") == 1


def test_an_unknown_setting_gets_a_warning_and_a_harmless_one_does_not(tmp_path, caplog):
    read(make(tmp_path, do_zero_digits=True, padding_side="right", never_split=None))
    assert "ignoring the unknown settings do_zero_digits." in caplog.text


@needs_shared
def test_googles_chinese_vocabulary_is_lower_cased_unless_the_user_insists(tmp_path, caplog):
    shutil.copy(SHARED / "checkpoints/chinese_L-12_H-768_A-12/vocab.txt", tmp_path)
    write_json(tmp_path, tokenizer_config={"do_lower_case": False})
    assert pieces(read(tmp_path), "Apple手机") == "apple 手 机"
    assert "Chinese release was trained on lower-cased text" in caplog.text
    cased = read(tmp_path, do_lower_case=False, override_casing=True)
    huggingface_files.write(str(tmp_path / "back"), cased)
    assert pieces(read(tmp_path / "back"), "Apple手机") == "[UNK] 手 机"


def test_a_release_by_name_has_the_originals_tokenizer(tmp_path):
    make(tmp_path, tokenize_chinese_chars=False, strip_accents=False)
    found = stored_tokenizers.read(str(tmp_path), Metadata(), ModelOptions(), is_release=True)
    assert stored_tokenizers.with_settings(Metadata(), found).tokenizer is None


def test_accents_are_kept_apart_from_casing_and_then_stay_so(tmp_path):
    vocab_file = str(make(tmp_path / "a") / "vocab.txt")
    flags = {"vocab_file": vocab_file, "do_lower_case": True, "override_casing": True}
    for strips, version, expected in ((True, 1, "[UNK]"), (False, 2, "안 ##녕")):
        tokenizer = stored_tokenizers.read(
            None, Metadata(), ModelOptions(**flags, strip_accents=strips)
        )
        assert pieces(read(stored(tmp_path, tokenizer)), "안녕") == expected
        assert json.loads((tmp_path / "bert_tf.json").read_text())["format_version"] == version
    with pytest.raises(UserError, match="--strip_accents=True contradicts the model"):
        read(tmp_path, strip_accents=True)


def test_special_tokens_get_the_same_ids_in_any_order(tmp_path):
    shutil.copy(MICRO / "vocab.txt", tmp_path)
    size, known = len(read(tmp_path).vocabulary), read(tmp_path).vocabulary.ids
    for names in (["[E1]", "[/E1]", "[SEP]"], ["[SEP]", "[/E1]", "[E1]", "[E1]"]):
        found = read(tmp_path, special_tokens=names).encode("[E1]Ada[/E1][SEP]")
        assert found == [size + 1, known["ada"], size, known["[SEP]"]]


@pytest.mark.parametrize("names", [["[E 1]"], [""], "[E1]", ["[MASK]"]])
def test_bad_special_tokens_are_refused(tmp_path, names):
    with pytest.raises(UserError, match="special_tokens"):
        read(make(tmp_path), special_tokens=names)


@pytest.mark.parametrize("family", ["roberta", "deberta-v2"])
def test_a_relatives_tokenizer_is_stored_with_its_special_tokens(tmp_path, family):
    tokenizer = read(make(tmp_path / "theirs", family), special_tokens=["[E1]"])
    ours = read(stored(tmp_path / "ours", tokenizer))
    assert stored_tokenizers.identity(ours) == stored_tokenizers.identity(tokenizer)
    texts = [*HARD_TEXTS, "a[E1]"]
    assert list(map(ours.encode, texts)) == list(map(tokenizer.encode, texts))
    with pytest.raises(UserError, match=r"contradicts the model.* Drop the flag\.$"):
        read(tmp_path / "ours", do_lower_case=True, override_casing=True)
    (tmp_path / "ours/tokenizer_config.json").unlink()
    with pytest.raises(UserError, match=r"lacks tokenizer_config\.json"):
        read(tmp_path / "ours")


def test_a_bare_sentencepiece_model_is_read_as_its_family_asks(tmp_path):
    expected = read(make(tmp_path / "hub", "albert")).encode("Ada lifted")
    shutil.copy(tmp_path / "hub/spiece.model", tmp_path / "30k-clean.model")
    found = stored_tokenizers.read(str(tmp_path), Metadata(), ModelOptions(), family="albert")
    assert found.encode("ADA lifted") == expected
    (tmp_path / "30k-clean.model").write_bytes(b"not a model")
    with pytest.raises(UserError, match="not a whole SentencePiece model"):
        stored_tokenizers.read(str(tmp_path), Metadata(), ModelOptions(), family="albert")
