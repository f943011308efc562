"""Every kind of tokenizer, with added tokens: offsets, ops and layouts."""

import pickle
import random
import unicodedata

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from bert_tf.export.ops import subwords
from bert_tf.export.ops.tokenizer import GraphTokenizer, ends_of
from bert_tf.export.ops.windows import real_tokens
from bert_tf.inference.cloze import masked_window
from bert_tf.pretraining.corpus import documents
from bert_tf.pretraining.corpus.instances import RecordMaker, Tally, make_all
from bert_tf.pretraining.corpus.options import InstanceOptions
from bert_tf.readers.example import Example
from bert_tf.tasks.classification.prompt import Prompt
from bert_tf.tasks.classification.task import Classification
from bert_tf.tasks.encoding import encode, tokenize
from bert_tf.text import windows
from bert_tf.text.vocabulary import AddedToken
from tests.export.in_ops import token_tensors
from tests.text.hub_folders import CORPUS, HARD_TEXTS, make, read

KINDS = {
    "mpnet": {"strip_accents": False, "tokenize_chinese_chars": False},
    "roberta": {},
    "xlnet": {},
    "deberta": {"add_prefix_space": True},
    "deberta-v2": {"do_lower_case": True},
    "xlm-roberta": {},
    "modernbert": {},
    "albert": {"rules": {"\n": " ", "~": "-"}},
    "bert": {"do_lower_case": False, "strip_accents": True},
}
PARTS = [*"Adaé\u0301İΣ ,我😀\u200b\n\x00한`'", "[E1]", "<l>", "<r>", " red", "Co-vid", "  "]
PARTS += ["\u1112\u1161", "\u11ab", "\u0323"]  # NFC joins these, and reorders the last.


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    found = {}
    for family, values in KINDS.items():
        tokenizer = read(make(tmp_path_factory.mktemp(family), family, **values))
        size, added = len(tokenizer.vocabulary), list(tokenizer.vocabulary.added)
        added += [AddedToken("[E1]", size), AddedToken("Co-vid", size + 1, normalized=True)]
        added += [
            AddedToken("<l>", size + 2, lstrip=True),
            AddedToken("<r>", size + 3, rstrip=True),
        ]
        found[family] = tokenizer.with_vocabulary(tokenizer.vocabulary.with_added(added))
    return found


@pytest.mark.parametrize(
    "family",
    [*list(KINDS)[:3], *(pytest.param(f, marks=pytest.mark.slow) for f in list(KINDS)[3:])],
)
def test_any_text_gets_the_same_ids_and_offsets_in_ops(kinds, family):
    tokenizer, signature = kinds[family], [tf.TensorSpec([None], tf.string)]
    in_ops = tf.function(GraphTokenizer(tokenizer).with_offsets, signature, autograph=False)

    def compare(texts):
        expected, found = token_tensors(tokenizer, texts), in_ops(tf.constant(texts))
        assert found.ids.to_list() == expected.ids.to_list() == list(map(tokenizer.encode, texts))
        for name, values in expected.offsets.items():
            assert found.offsets[name].numpy().tolist() == values.numpy().tolist(), name

    graph = in_ops.get_concrete_function().graph
    normalising = (op for op in graph.get_operations() if op.type == "NormalizeUTF8")
    # TF Serving lacks ICU's data for the other forms.
    assert {op.get_attr("normalization_form") for op in normalising} <= {b"NFC", b"NFD"}
    compare(HARD_TEXTS)
    compare([""])
    texts = st.lists(st.lists(st.sampled_from(PARTS)).map("".join), min_size=1, max_size=3)
    settings(max_examples=50)(given(texts)(compare))()


def test_nfkd_in_ops_is_pythons():
    composed = filter(unicodedata.decomposition, map(chr, range(0x30000)))
    texts = ["", *(f"a\u0301{one}\u0323한" for one in composed)]
    found = subwords._nfkd(tf.constant(texts)).numpy()
    assert [one.decode() for one in found] == [unicodedata.normalize("NFKD", t) for t in texts]


def long_texts():
    """Also those whose ends have too few tokens to go by."""
    drawn = ["".join(random.Random(seed).choices(PARTS, k=9000)) for seed in range(4)]
    sparse = ["red " + " " * 20_000 + "old", "a" * 20_000, "\u200b" * 9000 + drawn[0]]
    return ["", "red", "我在北京" * 3000, *drawn, *sparse]


@pytest.mark.parametrize("family", KINDS)
def test_the_ends_of_a_long_text_get_the_same_ids(kinds, family):
    tokenizer, shortened = kinds[family], 0
    for text in long_texts():
        whole, ends = tokenizer.encode(text), tokenizer.encode_ends(text, 20)
        assert (ends[:20], ends[-20:]) == (whole[:20], whole[-20:])
        shortened += len(ends) < len(whole)
    assert shortened >= 4


@pytest.mark.parametrize(
    "family", ["bert", *(pytest.param(f, marks=pytest.mark.slow) for f in ("roberta", "albert"))]
)
def test_the_ends_of_a_long_text_get_the_same_ids_in_ops(kinds, family):
    encode, texts = GraphTokenizer(kinds[family]).encode, long_texts()
    shortened = ends_of(tf.constant(texts), 20, encode)
    assert max(map(len, shortened.numpy()[3:7])) < 9000 < len(texts[3])
    for text, ends in zip(texts, encode(shortened).to_list(), strict=True):
        whole = kinds[family].encode(text)
        assert (ends[:20], ends[-20:]) == (whole[:20], whole[-20:])


def test_a_task_reads_no_more_of_a_longer_text(micro_tokenizer, monkeypatch):
    def read(words):
        sizes.clear()
        text = " ".join(["red", *["old"] * words, "kettle"])
        windows = encode(task, micro_tokenizer, [Example(text, text)])
        return windows["input_ids"].values.tolist(), sum(sizes)

    sizes, usual = [], micro_tokenizer.encode
    monkeypatch.setattr(micro_tokenizer, "encode", lambda t: sizes.append(len(t)) or usual(t))
    task = Classification("ab", max_seq_length=24, truncation="head_tail")
    assert read(10**6) == read(10**4)
    assert read(10**4)[0] == read(100)[0]


@pytest.mark.parametrize("family", KINDS)
def test_words_slice_the_raw_text(kinds, family):
    text, words = "  😀 E\u0301mile  PAINTED,[E1]Co-vid\n\n<l> ``Ada'' <r> b ", []
    for _, start, end, opens in kinds[family].spans(text):
        if opens:
            words.append(slice(start, end))
        elif end > start:
            words[-1] = slice(words[-1].start, end)
    found = [text[word] for word in words if text[word].strip("`'")]
    assert found == [
        "😀",
        "E\u0301mile",
        "PAINTED",
        ",",
        "[E1]",
        "Co-vid",
        "<l>",
        "Ada",
        "<r>",
        "b",
    ]


@pytest.mark.parametrize("family", KINDS)
def test_markers_are_plain_text_and_a_tokenizer_can_go_to_another_process(kinds, family):
    tokenizer = pickle.loads(pickle.dumps(kinds[family]))
    vocabulary = tokenizer.vocabulary
    text = " ".join([*vocabulary.markers.names.values(), "[E1]\udcff"])
    ids = tokenizer.encode(text)
    assert ids == kinds[family].encode(text[:-1])
    assert not {vocabulary.cls_id, vocabulary.sep_id, vocabulary.mask_id} & set(ids)


@pytest.mark.parametrize(
    ("family", "pair", "segments", "single"),
    [
        ("roberta", "<s> 8 </s> </s> 9 </s>", [0] * 6, "<s> 8 </s>"),
        ("deberta", "[CLS] 8 [SEP] 9 [SEP]", [0, 0, 0, 1, 1], "[CLS] 8 [SEP]"),
        ("xlnet", "8 <sep> 9 <sep> <cls>", [0, 0, 1, 1, 2], "8 <sep> <cls>"),
    ],
)
def test_the_layout_of_a_window(kinds, family, pair, segments, single):
    vocabulary = kinds[family].vocabulary
    window = windows.stack([windows.join([8], second, vocabulary)] for second in ([9], []))
    expected = [
        [int(n) if n.isdigit() else vocabulary.ids[n] for n in t.split()] for t in (pair, single)
    ]
    assert [row.tolist() for row in window["input_ids"]] == expected
    batch = windows.pad(window)
    assert batch["segment_ids"][0].tolist() == segments
    assert batch["input_mask"].sum(axis=1).tolist() == list(map(len, expected))
    served = tf.constant([expected[0] + expected[0][:1] * 2])  # As TF Serving pads it.
    real = real_tokens(served, tf.ones_like(served), vocabulary)
    assert real[0].numpy().tolist() == [True] * len(segments) + [False] * 2


@pytest.mark.parametrize("family", ["roberta", "xlnet"])
def test_windows_fill_the_limit_and_offsets_lie_beside_their_pieces(kinds, family):
    tokenizer, text = kinds[family], " ".join(CORPUS[:3])
    ((question, passage),) = tokenize(tokenizer, [Example("Who?", text)], with_offsets=True)
    vocabulary = tokenizer.vocabulary
    (texts,) = windows.cut(passage.ids, passage.ids, 16, "head", vocabulary.markers.separators)
    assert len(windows.join(*texts, vocabulary).ids) == 16
    for asked in (question.ids, None):
        found = windows.stack([windows.slide(asked, passage, 16, 5, vocabulary)])
        assert max(found["input_ids"].lengths) == 16
        owned = found["owned"].values > 0
        beside = zip(
            *(found[n].values[owned] for n in ("input_ids", "starts", "ends")), strict=True
        )
        assert list(beside) == [token[1:] for token in tokenizer.tokenize(text)]


def test_a_mask_stands_for_a_piece_with_its_space(kinds):
    tokenizer = kinds["roberta"]
    vocabulary = tokenizer.vocabulary
    before, word, after = (
        tokenizer.encode("Ada saw"),
        tokenizer.encode(" the"),
        tokenizer.encode(" red"),
    )
    ids = masked_window(tokenizer, "Ada saw [MASK] red", None, 20)["input_ids"].row(0).tolist()
    assert ids[1:-1] == [*before, vocabulary.mask_id, *after]
    prompt = Prompt.of("Ada saw [MASK] red{text}", ["the"], tokenizer)
    assert (prompt.parts, prompt.word_ids) == (
        [before, [vocabulary.mask_id], after, "{text}"],
        [word],
    )
    assert (vocabulary.shown(word[0]), vocabulary.continues[word[0]]) == ("the", False)


@pytest.mark.parametrize("family", ["roberta", "xlnet"])
def test_pre_training_records_have_the_layout_of_windows(kinds, family):
    tokenizer, vocabulary = kinds[family], kinds[family].vocabulary
    corpus = documents.TokenizedCorpus.in_memory(documents.tokenize(CORPUS[:20], tokenizer, "none"))
    options = InstanceOptions(max_seq_length=24, dupe_factor=1, do_whole_word_mask=True)
    records = make_all(corpus, RecordMaker(vocabulary, options), random.Random(0), Tally())
    assert len(records) > 5
    for record in records:
        features = tf.train.Example.FromString(record).features.feature
        found = {name: np.array(feature.int64_list.value) for name, feature in features.items()}
        ids, masks = found["input_ids"], int(sum(features["masked_lm_weights"].float_list.value))
        ids[found["masked_lm_positions"][:masks]] = found["masked_lm_ids"][:masks]
        assert not {vocabulary.cls_id, vocabulary.sep_id} & set(found["masked_lm_ids"][:masks])
        real = ids[found["input_mask"] > 0]
        parts = np.split(real, np.flatnonzero(real == vocabulary.sep_id))
        texts = [
            [int(n) for n in p if n not in (vocabulary.cls_id, vocabulary.sep_id)] for p in parts
        ]
        window = windows.stack([[windows.join(*filter(None, texts), vocabulary)]])
        for name in ("input_ids", "input_mask", "segment_ids"):
            assert found[name].tolist() == windows.pad(window, 24)[name][0].tolist(), name
