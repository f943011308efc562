import json
import sys
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.errors import UserError
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from tests.support import GOLDEN, SHARED, needs_shared

CASES = [json.loads(line) for line in (GOLDEN / "tokens.jsonl").read_bytes().splitlines()]
TEXTS = st.text(st.sampled_from("abcdeÉé \t\u0301\u200b，我北!Σİ😀\x00-") | st.characters())


@needs_shared
@pytest.mark.parametrize("release", list(CASES[0]["ids"]))
def test_ids_equal_the_originals(release):
    vocabulary = Vocabulary.read(str(SHARED / "checkpoints" / release / "vocab.txt"))
    assert vocabulary.is_cased == release.startswith(("cased", "multi_cased"))
    tokenizer = Tokenizer(vocabulary, not vocabulary.is_cased)
    for case in CASES:
        assert tokenizer.encode(case["text"]) == case["ids"][release], case["text"]
        assert [token.id for token in tokenizer.tokenize(case["text"])] == case["ids"][release]


@pytest.mark.parametrize("lower", [True, False])
def test_every_assigned_character_splits_words_as_in_the_model_garden(micro_tokenizer, lower):
    from official.nlp.tools.tokenization import BasicTokenizer

    characters = map(chr, range(sys.maxunicode + 1))
    assigned = [c for c in characters if unicodedata.category(c) not in ("Cn", "Co", "Cs")]
    text = " ".join(f"A{character}b" for character in assigned)
    words = Tokenizer(micro_tokenizer.vocabulary, lower).words(text)
    assert words == BasicTokenizer(lower).tokenize(text)


def test_offsets_slice_the_raw_text(micro_tokenizer):
    text = "  😀 E\u0301mile\u200b PAINTED,我e\u0301"
    tokens = micro_tokenizer.tokenize(text)
    assert [(token.piece, text[token.start : token.end]) for token in tokens] == [
        ("[UNK]", "😀"),
        ("emile", "E\u0301mile"),
        ("paint", "PAINT"),
        ("##ed", "ED"),
        (",", ","),
        ("我", "我"),
        ("e", "e\u0301"),
    ]


@given(TEXTS)
def test_offsets_rise_and_each_slice_holds_its_piece(micro_tokenizer, text):
    tokens = micro_tokenizer.tokenize(text)
    assert [token.id for token in tokens] == micro_tokenizer.encode(text)
    assert [token.start for token in tokens] == sorted(token.start for token in tokens)
    for token in tokens:
        assert 0 <= token.start < token.end <= len(text)
        plain = unicodedata.normalize("NFD", text[token.start : token.end].lower())
        letters = iter(plain)
        assert token.piece == "[UNK]" or all(c in letters for c in token.piece.removeprefix("##"))


def test_markers_in_a_text_are_plain_text(micro_tokenizer):
    ids = micro_tokenizer.vocabulary.ids
    assert not {ids["[MASK]"], ids["[SEP]"]} & set(micro_tokenizer.encode("a [MASK] b [SEP]"))


def test_a_word_over_200_code_points_is_unknown(micro_tokenizer):
    assert len(micro_tokenizer.encode("b" * 200)) == 200
    assert [token.piece for token in micro_tokenizer.tokenize("b" * 201)] == ["[UNK]"]


def test_an_id_is_the_line_number_also_after_saving(tmp_path):
    (tmp_path / "a").write_bytes(
        "\ufeff[UNK]\r\n\u2028\r\n##\u2028\r\n[CLS]\r\n[SEP]\r\nx".encode()
    )
    Vocabulary.read(str(tmp_path / "a")).write(str(tmp_path / "b"))
    for name in "ab":
        vocabulary = Vocabulary.read(str(tmp_path / name))
        assert (vocabulary.ids["[UNK]"], vocabulary.ids["x"], len(vocabulary)) == (0, 5, 6)


def test_a_file_that_is_no_vocabulary_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("hello\n")
    with pytest.raises(UserError, match=r"vocab.txt lacks \[UNK\]"):
        Vocabulary.read(str(tmp_path / "vocab.txt"))
