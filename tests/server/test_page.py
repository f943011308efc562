"""The page of `bert-tf serve`, in a browser, on each kind of model."""

import contextlib
import json
import shlex
import subprocess
import threading

import numpy as np
import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

import bert_tf
from bert_tf.inference.predictor import Predictor
from bert_tf.search.options import RankingOptions
from bert_tf.search.routes import search_routes
from bert_tf.server import page
from bert_tf.server.options import ServerOptions
from bert_tf.tasks.classification.task import Classification
from tests.browsing import on_a_phone, texts_in
from tests.serving import serving
from tests.support import ROOT, with_settings

RELEASED = ROOT / "tests/data/release_1"
TEXT = "😀 <b>Ada's</b> red kettle"


@contextlib.contextmanager
def showing(browser, model_dir="", routes=()):
    with serving(model_dir, routes) as server:
        browser.get(server.url)
        yield server


def send(browser, *texts):
    areas = browser.find_elements("tag name", "textarea")
    for area, text in zip(areas, texts, strict=True):
        browser.execute_script("arguments[0].value = arguments[1]", area, text)
    areas[0].send_keys(Keys.CONTROL, Keys.ENTER)


def wait(browser):
    WebDriverWait(browser, 60, 0.02).until(lambda b: texts_in(b, "[aria-busy=false]"))


def ask(browser, *texts):
    send(browser, *texts)
    wait(browser)
    return "".join(texts_in(browser, ".answer"))


def test_a_classifier_shows_its_own_answer_and_why(browser, tmp_path):
    (plain,) = bert_tf.load(RELEASED / "single").predict([TEXT])
    least = int(np.argmin(plain["probabilities"]))
    thresholds = [1e-6 if n == least else 0.5 for n in range(len(plain["labels"]))]
    tuned = {"thresholds": thresholds, "target_precision": 0.9, "sure_from": 0.8}
    folder = with_settings("single", tmp_path / "run", **tuned)
    with showing(browser, folder) as server, on_a_phone(browser):
        assert ask(browser, TEXT) == (label := plain["labels"][least]) != plain["label"]
        assert texts_in(browser, ".chosen") == [f"{label} {plain['probabilities'][least]:.1%} 0.0%"]
        assert texts_in(browser, ".warning") == [
            "Not sure. The model is sure only from a probability of 80.0%."
        ]
        line = texts_in(browser, "pre")[0]
        reply = subprocess.check_output(["bash", "-c", f"{line} --silent --noproxy '*'"])
        assert json.loads(reply)["predictions"][0]["label"] == label
        assert json.loads(shlex.split(line)[-1]) == {"instances": [TEXT]}
        browser.find_element("css selector", ".request button").send_keys(Keys.ENTER)
        assert browser.execute_script("return getSelection().toString()").strip() == line

        browser.find_element("css selector", ".result button").send_keys(Keys.ENTER)
        wait(browser)
        assert texts_in(browser, ".explanation .text") == [TEXT]
        assert "red" in texts_in(browser, "mark")
        colours = "return [...document.querySelectorAll('mark')].map(m => m.style.cssText)"
        assert len(set(browser.execute_script(colours))) > 1
        browser.find_element("tag name", "textarea").send_keys("x")
        assert not texts_in(browser, ".answer, .result button, pre")  # They were of another text.
        ask(browser, "red " * 500)
        assert "has 500 tokens, and the model read only" in texts_in(browser, ".warning")[0]
        for body in ({}, {"texts": [1]}, {"texts": ["a"] * 3}, {"texts": ["a " * 20_000]}):
            assert server.ask("/page/explain", body).status == 400


def test_only_the_newest_hits_are_shown_and_a_lost_server_is_named(browser, pretrained, tmp_path):
    bert_tf.build_index([TEXT, "the old ladder"], pretrained).save(tmp_path)
    describe, search, notes = search_routes(str(tmp_path), RankingOptions(), ServerOptions())
    may_reply, has_replied = threading.Event(), threading.Event()

    def delayed(request):
        reply = search.answer(request)
        if b"ladder" in request.content:
            may_reply.wait(60)
            has_replied.set()
        return reply

    with showing(browser, routes=[describe, search._replace(answer=delayed), notes]):
        send(browser, "the old ladder")
        assert texts_in(browser, "[aria-busy=true] [role=status]") == ["Working…"]
        ask(browser, TEXT)
        may_reply.set()
        assert has_replied.wait(60)
        assert texts_in(browser, "li")[0] == f"{TEXT} score: 1 · row: 0"
        assert ask(browser, " ") == ""
        assert texts_in(browser, ".warning") == ["The field “Query” is empty."]
        ask(browser, "red " * 500)
        assert texts_in(browser, ".warning")[0].startswith("The query has 500 tokens")
    ask(browser, "gone")
    assert "The server did not answer" in texts_in(browser, "[role=status]")[0]
    assert not texts_in(browser, "li")


def test_enter_searches_and_a_hit_leads_with_its_passage(browser, pretrained, tmp_path):
    long = "Ada lifted the old ladder. " * 200
    bert_tf.build_index({"text": [long], "solution": ["Call Boris."]}, pretrained).save(tmp_path)
    routes = search_routes(str(tmp_path), RankingOptions(), ServerOptions())
    with showing(browser, routes=routes), on_a_phone(browser):
        box = browser.find_element("tag name", "textarea")
        box.send_keys("the ladder", Keys.ENTER)
        wait(browser)
        assert box.get_attribute("value") == "the ladder"
        (passage,) = texts_in(browser, ".passage")
        assert passage in long
        assert len(texts_in(browser, "li")[0]) < len(long) / 2
        assert texts_in(browser, "dt, dd") == ["solution", "Call Boris."]


@pytest.mark.slow
def test_several_labels_and_a_number(browser, tmp_path):
    folder = with_settings("multi", tmp_path / "run")
    (answer,) = bert_tf.load(folder).predict([TEXT])
    with showing(browser, folder):
        ask(browser, TEXT)
        chosen = np.compress(answer["chosen"], answer["labels"])
        assert sorted(texts_in(browser, ".chosen th")) == sorted(chosen) != []
    (answer,) = bert_tf.load(RELEASED / "regression").predict([TEXT])
    with showing(browser, RELEASED / "regression"):
        assert float(ask(browser, TEXT)) == pytest.approx(answer["score"], abs=1e-3)
        browser.find_element("css selector", ".result button").click()
        wait(browser)
        assert "raised the number" in texts_in(browser, ".explanation")[0]


@pytest.mark.slow
def test_entities_and_answers_are_marked_in_the_text(browser):
    text = f"{TEXT}\nBoris lifted the old ladder"
    (answer,) = bert_tf.load(RELEASED / "tagger").predict([text])
    with showing(browser, RELEASED / "tagger"):
        ask(browser, text)
        marks = "return [...document.all].filter(m => m.dataset.note)"
        marks += ".map(m => [m.textContent, m.dataset.note])"
        expected = [[entity["text"], entity["label"]] for entity in answer["entities"]]
        assert browser.execute_script(marks) == expected != []
    (answer,) = bert_tf.load(RELEASED / "squad").predict([question := "who " * 99], [text])
    with showing(browser, RELEASED / "squad"):
        assert [ask(browser, question, text)] == texts_in(browser, "mark")
        assert texts_in(browser, "mark") == [" ".join(answer["answer"].split())]
        assert texts_in(browser, ".warning")[0].startswith("The question has")
        ask(browser, "who", "")
        assert texts_in(browser, ".warning") == ["The field “Passage” is empty."]


@pytest.mark.slow
def test_vectors_are_compared(browser, pretrained):
    first, second = bert_tf.embed([TEXT, "the old ladder"], pretrained)
    with showing(browser, pretrained):
        assert ask(browser, TEXT, "the old ladder") == f"Similarity {first @ second:.3f}"
        assert ask(browser, TEXT, "") == "A vector of 32 numbers"


@pytest.mark.parametrize(
    ("settings", "texts", "note"),
    [
        ({}, ["red " * 6], None),
        ({}, ["red " * 6 + "old kettle"], "only the first 6. It stopped at “old kettle…”"),
        (
            {"truncation": "tail"},
            ["red " * 7],
            "7 tokens, and the model read only the last 6.",
        ),
        ({"truncation": "tail"}, ["red " * 10**6], "over 25,000 tokens"),
        ({"takes_pairs": True}, ["red " * 3, "old " * 3], "6 tokens, and the model read 5."),
    ],
)
def test_the_note_on_what_was_not_read(settings, texts, note, micro_tokenizer):
    task = Classification("ab", max_seq_length=8, **settings)
    found = page.unread(Predictor(task, micro_tokenizer, None), texts)
    assert [note in one for one in found] == [True] * bool(note)
