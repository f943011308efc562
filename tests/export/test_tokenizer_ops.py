import functools
import json
import sys
import unicodedata

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from bert_tf.export.ops.tokenizer import GraphTokenizer
from bert_tf.readers.lines import read_lines
from bert_tf.text.tokenizer import Tokenizer
from bert_tf.text.vocabulary import Vocabulary
from tests.support import GOLDEN, MICRO, SHARED, needs_shared

CASES = [json.loads(line) for line in (GOLDEN / "tokens.jsonl").read_bytes().splitlines()]
# Unicode 14 added these, and TensorFlow's lower-casing is older.
NEW_CAPITALS = set(map(chr, [0x2C2F, 0xA7C0, 0xA7D0, 0xA7D6, 0xA7D8, *range(0x10570, 0x10596)]))
ASSIGNED = st.characters(exclude_categories=["Cn", "Cs"], exclude_characters=NEW_CAPITALS)


@functools.cache
def both(path):
    vocabulary = Vocabulary.read(str(path / "vocab.txt"))
    tokenizer = Tokenizer(vocabulary, not vocabulary.is_cased)
    signature = [tf.TensorSpec([None], tf.string)]
    return tokenizer, tf.function(GraphTokenizer(tokenizer).encode, input_signature=signature)


@needs_shared
@pytest.mark.parametrize("release", list(CASES[0]["ids"]))
def test_ids_equal_the_originals(release):
    _, encode = both(SHARED / "checkpoints" / release)
    found = encode(tf.constant([case["text"] for case in CASES])).to_list()
    assert found == [case["ids"][release] for case in CASES]


@needs_shared
@pytest.mark.slow
@pytest.mark.parametrize("release", ["chinese_L-12_H-768_A-12", "multi_cased_L-12_H-768_A-12"])
def test_all_the_public_text_gets_the_training_ids(release):
    tokenizer, encode = both(SHARED / "checkpoints" / release)
    for path in (path for path in sorted((SHARED / "data").rglob("*")) if path.is_file()):
        text = "\n".join(line for _, line in read_lines(str(path)))
        if path.parent.name.endswith("quad"):
            text = json.dumps(json.loads(text), ensure_ascii=False)
        assert encode(tf.constant([text])).values.numpy().tolist() == tokenizer.encode(text), path


@given(
    st.lists(st.text(st.sampled_from("abΣσİ'. \u0301\u00ad我") | ASSIGNED), min_size=1, max_size=4)
)
def test_any_text_gets_the_same_words_and_ids(texts):
    tokenizer, encode = both(MICRO)
    assert encode(tf.constant(texts)).to_list() == list(map(tokenizer.encode, texts))
    words = GraphTokenizer(tokenizer).words(tf.constant(texts)).values.numpy()
    assert list(map(bytes.decode, words)) == tokenizer.words(" ".join(texts))


@given(st.binary())
def test_invalid_utf8_is_dropped(data):
    tokenizer, encode = both(MICRO)
    text = b"b" + data + b"c"
    assert encode(tf.constant([text])).to_list() == [tokenizer.encode(text.decode(errors="ignore"))]


@pytest.mark.parametrize("lower", [True, False])
def test_only_recent_code_points_can_differ(micro_tokenizer, lower):
    codes = [*range(0xD800), *range(0xE000, 0x32400), *range(0xE0000, 0xE0200), sys.maxunicode]
    texts = [f"A{chr(code)}b" for code in codes]
    tokenizer = Tokenizer(micro_tokenizer.vocabulary, lower)
    words = GraphTokenizer(tokenizer).words(tf.constant(texts))
    found = tf.strings.reduce_join(words, axis=1, separator=" ").numpy()
    different = [
        text[1]
        for text, served in zip(texts, found, strict=True)
        if served.decode().split(" ") != tokenizer.words(text)
    ]
    known = {character for character in different if unicodedata.category(character) != "Cn"}
    assert known <= (NEW_CAPITALS if lower else set())
    assert lower or not different
