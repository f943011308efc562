"""Families, tasks and ways out, crossed: each gives the run's answers, or is refused by name.

A few crossings run by default, and some more as `slow`. All of them run as `large`.
"""

import itertools

import numpy as np
import pytest
import tensorflow as tf

import bert_tf
from bert_tf import Example, UserError
from bert_tf.checkpoints import families
from bert_tf.tasks.encoding import encode
from bert_tf.text.windows import model_inputs, pad
from tests.export import micro_models
from tests.serving import PREDICT, serving
from tests.support import assert_same_answers, run

WAYS = {
    "saved_model": {},
    "ids": {"text_ops": False},
    "onnx": {"format": "onnx"},
    "int8": {"quantize": "int8"},
    "release": {"format": "release"},
    "huggingface": {"format": "huggingface"},
    "keras_nlp": {"format": "keras_nlp"},
    "model_garden": {"format": "model_garden"},
}
QUICK = [
    ("distilbert", "multi", "ids"),
    ("albert", "answers", "huggingface"),
    ("bert", "pairs", "huggingface"),
]
SLOW = [
    ("xlnet", "pairs", "saved_model"),
    ("mpnet", "vectors", "saved_model"),
    ("deberta-v2", "tagger", "ids"),
    ("roberta", "answers", "onnx"),
    ("distilbert", "multi", "int8"),
    ("roberta", "prompt", "huggingface"),
    ("xlm-roberta", "vectors", "huggingface"),
    ("longformer", "multi", "release"),
    ("albert", "pairs", "keras_nlp"),
    ("bert", "tagger", "keras_nlp"),
    ("bert", "pairs", "model_garden"),
    ("modernbert", "tagger", "saved_model"),
]
IN_KERAS_NLP = ("bert", "roberta", "xlm-roberta", "distilbert", "albert", "deberta-v2")
TEXTS = [
    "Ada lifted the red kettle.",
    "Émile said: ΟΔΟΣ, 我在北京。",
    " ".join(
        f"{who} lifted the old {what}."
        for who in ("Boris", "Chen", "Dana", "Hana")
        for what in ("ladder", "basket at the market", "violin")
    ),
]


def crossings():
    for case in itertools.product(micro_models.FAMILIES, micro_models.TASKS, WAYS):
        marks = [] if case in QUICK else pytest.mark.slow if case in SLOW else pytest.mark.large
        if case[:2] != ("xlnet", "prompt"):  # It has no masked-word head.
            yield pytest.param(*case, marks=marks)


def refusal(family, task, way):
    if way == "model_garden" and (family != "bert" or task == "vectors"):
        return "(?i)the Model Garden"
    if way == "keras_nlp" and family not in IN_KERAS_NLP:
        return "bert-tf writes keras-nlp's|hidden_act is gelu_erf"
    if way == "keras_nlp" and task not in ("pairs", "multi"):
        return "has no head like this model's"
    if (way, task) == ("huggingface", "answers") and family in ("xlnet", "big_bird"):
        return "answers questions in another way"
    return None


def test_no_family_is_left_out():
    assert micro_models.FAMILIES.keys() == families.FAMILIES.keys()


@pytest.mark.parametrize(("family", "task", "way"), list(crossings()))
def test_every_way_out_gives_the_runs_answers(family, task, way, tmp_path):
    folder, export = micro_models.write(tmp_path / "run", family, task), tmp_path / "export"
    if message := refusal(family, task, way):
        with pytest.raises(UserError, match=message):
            run("export", model_dir=folder, export_dir=export, **WAYS[way])
        assert not export.exists()
        return
    run("export", model_dir=folder, export_dir=export, **WAYS[way])
    model, exported = bert_tf.load(folder, engine="tensorflow"), bert_tf.load(export)
    texts = (TEXTS[::-1], TEXTS) if model.task.takes_pairs else (TEXTS,)
    expected, found = model.predict(*texts), exported.predict(*texts)
    if way == "int8":
        assert_near(found, expected)
    else:
        assert_same_answers(found, expected)
    if way in ("saved_model", "ids"):
        assert_same_from_token_ids(export, model, Example(*(column[0] for column in texts)))
    if way == "saved_model" and task == "vectors":
        vectors = exported.network.module.signatures["embed"](text=tf.constant(TEXTS))["embedding"]
        assert_same_answers(vectors.numpy().tolist(), [row["embedding"] for row in expected])


def assert_near(found, expected):
    """Rounding may choose another span or tag, so only what is continuous is compared."""
    assert [row.keys() for row in found] == [row.keys() for row in expected]
    for name in expected[0].keys() & {"probabilities", "embedding"}:
        assert_same_answers([r[name] for r in found], [r[name] for r in expected], 0.1)


def assert_same_from_token_ids(export, model, example):
    """Through the server, which takes NaN for an id that the model lacks."""
    windows = encode(model.task, model.tokenizer, [example])
    inputs = pad(model_inputs(windows))
    body = {
        "signature_name": "token_ids",
        "inputs": {n: v.tolist() for n, v in inputs.items()},
    }
    with serving(export) as server:
        found = server.ask(PREDICT, body).json["outputs"]
    if model.task.needs_offsets:
        expected = model.network.run(windows, 32)["logits"]
    else:
        answers = model.answer([example], 32)
        expected = answers.get("probabilities", answers.get("embedding"))
    found = found["probabilities"] if isinstance(found, dict) else found
    np.testing.assert_allclose(found, expected, atol=1e-5, rtol=0)
