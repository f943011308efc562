import json

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.export.ops.tokenizer import GraphTokenizer
from bert_tf.inference.equivalence import HARD_TEXTS
from bert_tf.text.tokenizer import Tokenizer
from tests.export.in_ops import token_tensors
from tests.support import GOLDEN

GOLDEN_TEXTS = [
    json.loads(line)["text"] for line in (GOLDEN / "tokens.jsonl").read_text().split("\n") if line
]


@pytest.fixture(scope="module", params=[True, False], ids=["uncased", "cased"])
def compare(request, micro_tokenizer):
    tokenizer = Tokenizer(micro_tokenizer.vocabulary, request.param)
    signature = [tf.TensorSpec([None], tf.string)]
    in_ops = tf.function(GraphTokenizer(tokenizer).with_offsets, signature, autograph=False)

    def compare(texts):
        expected, found = token_tensors(tokenizer, texts), in_ops(tf.constant(texts))
        assert found.ids.to_list() == expected.ids.to_list()
        for name, values in expected.offsets.items():
            assert found.offsets[name].numpy().tolist() == values.numpy().tolist(), name

    return compare


def test_hard_texts_get_the_same_offsets_in_ops(compare):
    compare([*HARD_TEXTS, *GOLDEN_TEXTS])


@settings(max_examples=50)
@given(st.lists(st.text("Adaé\u0301İ red,我 😀\u200b\t한", max_size=20), min_size=1, max_size=4))
def test_any_text_gets_the_same_offsets_in_ops(compare, texts):
    compare(texts)
