"""The ops of a SavedModel give what the tasks give."""

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st

from bert_tf import Example, UserError
from bert_tf.checkpoints.metadata import TaskRecord
from bert_tf.export.ops.table import OPS
from bert_tf.export.ops.windows import model_inputs
from bert_tf.inference.predictor import answer_rows
from bert_tf.tasks.classification.prompt import Prompt
from bert_tf.tasks.encoding import encode
from bert_tf.tasks.table import TASKS, rebuild
from bert_tf.text.vocabulary import TOKEN_INPUTS, Markers, Vocabulary
from bert_tf.text.windows import pad
from tests.export.in_ops import decoded_in_ops, windows_in_ops
from tests.support import assert_same_answers

LENGTH, ABC = 12, {"labels": ["a", "b", "c"]}
TUNED = {"thresholds": [0.3, 0.6, 0.4], "temperature": 2.0, "target_precision": 0.9}
SCOPE = {"scope": {"centres": "", "size": 1, "weights": [1.5, 0.8], "bias": 0.5}}
PATHS = {"labels": ["a/x", "a/y", "B", "c/x/1", "c/x/2"], "label_separator": "/"}
PROMPT = Prompt("", ["a"] * 3, ["{text_pair}", [7, 5], "{text}"], [[8], [9], [10]], 5)
TAGS = ["O", "B-A", "I-A", "E-A", "S-é", "I-é"]
FILLERS = {"labels": [*TAGS[:3], "X", "[CLS]"], "fillers": ["X", "[CLS]"]}
QUESTIONS = {"doc_stride": 3, "max_query_length": 3, "n_best_size": 6, "max_answer_length": 3}
CASES = [
    ("classification", ABC | TUNED | {"truncation": "head_tail", "sure_from": 0.5}),
    ("classification", ABC | TUNED | {"label_type": "multi", "sure_from": 0.3}),
    ("classification", ABC | {"truncation": "sliding", "window_merge": "max"}),
    ("classification", ABC | {"truncation": "tail", "prompt": PROMPT, "target_precision": 0.9}),
    ("classification", PATHS | {"label_type": "hierarchical", "truncation": "sliding"}),
    ("classification", ABC | TUNED | SCOPE | {"sure_from": 0.4, "truncation": "sliding"}),
    ("classification", ABC | TUNED | SCOPE | {"sure_from": 0.4, "none_label": "other"}),
    ("classification", ABC | SCOPE | {"none_label": "b"}),
    ("classification", ABC | TUNED | SCOPE | {"label_type": "multi", "sure_from": 0.2}),
    ("classification", PATHS | SCOPE | {"label_type": "hierarchical", "none_label": "-"}),
    ("classification", {"labels": [], "label_type": "regression"}),
    ("tagging", {"labels": TAGS}),
    ("tagging", {"labels": ["NOUN", "VERB"]}),
    ("tagging", {"labels": TAGS, "splits_words": True}),
    ("tagging", FILLERS),
    ("tagging", FILLERS | {"crf": True, "splits_words": True}),
    ("tagging", FILLERS | {"crf": True}),
    ("answering", QUESTIONS),
    ("answering", QUESTIONS | {"version_2_with_negative": True}),
    ("embedding", {"normalize": True, "prefix_ids": [7, 8], "dimensions": 3}),
]
MARKERS = Markers(), Markers(separators=2, second_segment=0), Markers(cls_last=True)
WORDS = ["the", "kettle", "Émile", "ladders", "北京", '"', "\\", ".", "\n", "😀", "\ud800", " "]
TEXTS = st.lists(st.sampled_from(WORDS), max_size=16).map(" ".join)


def outputs_for(task, mask, seed):
    random, count = np.random.default_rng(seed), len(mask)

    def normal(*shape):
        return random.normal(0, 2, (count, *shape)).astype(np.float32)

    if task.name == "embedding":
        return {"pooled": normal(5)}
    if task.name == "classification":
        return {"logits": normal(sum(task.head_labelling.sizes)), "nearness": normal()}
    classes = len(getattr(task, "labels", "ab"))
    is_real = np.pad(mask, ((0, 0), (0, LENGTH - mask.shape[1])))[..., None] > 0
    logits = np.where(is_real, normal(LENGTH, classes), np.float32(-10000))
    return {"logits": logits, "transitions": normal(classes, classes)}


@pytest.mark.parametrize(("name", "settings"), CASES)
@hypothesis.settings(max_examples=6)
@hypothesis.given(
    rows=st.lists(st.tuples(TEXTS, TEXTS), min_size=4, max_size=6),
    markers=st.sampled_from(MARKERS),
    seed=st.integers(0, 99),
)
def test_windows_and_answers(micro_tokenizer, name, settings, rows, markers, seed):
    task = TASKS[name].of(settings | {"max_seq_length": LENGTH})
    tokenizer = micro_tokenizer.with_vocabulary(
        Vocabulary(micro_tokenizer.vocabulary.pieces, markers)
    )
    examples = [Example(*row) for row in rows]
    windows = encode(task, tokenizer, examples)
    batch = pad(windows)
    in_ops = model_inputs(windows_in_ops(task, tokenizer, examples))
    np.testing.assert_equal([v.numpy() for v in in_ops], [batch[name] for name in TOKEN_INPUTS])

    outputs = outputs_for(task, batch["input_mask"], seed)
    expected = task.decode(outputs, windows, examples)
    found = decoded_in_ops(task, tokenizer, examples, outputs)
    assert {n: v.dtype for n, v in found.items()} == {n: v.dtype for n, v in expected.items()}
    assert_same_answers(answer_rows(found), answer_rows(expected))


def test_every_task_has_its_ops():
    assert set(OPS) == set(TASKS)


@pytest.mark.parametrize("name", TASKS)
def test_a_setting_that_is_not_known_is_refused(name):
    with pytest.raises(UserError, match="does not know the model's novelty"):
        rebuild(TaskRecord(name, {"novelty": 1}))
