"""TF Serving's REST routes, and the command that serves them."""

import collections
import concurrent.futures
import gzip
import json
import shutil

import numpy as np
import psutil
import pytest
from selenium.webdriver.support.wait import WebDriverWait

import bert_tf
from tests.serving import CLASSIFY, PREDICT, REGRESS, serving, started
from tests.support import ROOT, assert_same_answers, command_line, environment

ONNX = ROOT / "tests/data/release_1/int8"
TEXTS = [f"Ada lifted the {word} kettle." + " b" * n for word in ("red", "old") for n in range(12)]
TO_CLASSIFY = {"signature_name": "classify"}
IDS = {"input_ids": [[3, 4]], "input_mask": [[1, 1]], "segment_ids": [[0, 0]]}
BAD = [
    (PREDICT, b"{not json", 400, "not JSON"),
    (PREDICT, b"[" * 100_000, 400, "nested too deeply"),
    (PREDICT, '{"instances": ["北京"]}'.encode("gbk"), 400, "not UTF-8 at byte 16"),
    (PREDICT, {"instances": [{"b64": "sbG+qQ=="}]}, 400, "not UTF-8"),
    (PREDICT, {"instances": [{"b64": "ChEKDwoEdGV4dBIHCgUKA3JlZA=="}]}, 400, "tf.Example"),
    (PREDICT, [], 400, "JSON object"),
    (PREDICT, {}, 400, "'instances'"),
    (PREDICT, {"instances": []}, 400, "one or more rows"),
    (PREDICT, {"instances": [1]}, 400, "must hold strings"),
    (PREDICT, {"instances": [{"txt": "a"}]}, 400, "inputs text"),
    (PREDICT, {"instances": ["a"] * 257}, 400, "at most 256"),
    (PREDICT, {"instances": ["a" * 200_000]}, 413, "over 150000 bytes"),
    (PREDICT, {"inputs": ["a"], "signature_name": "x"}, 400, "signature_name"),
    (PREDICT, {"inputs": IDS | {"input_mask": [[1]]}, "signature_name": "token_ids"}, 400, "shape"),
    (PREDICT, {"inputs": IDS | {"input_ids": [[3, 99]]}, "signature_name": "token_ids"}, 400, "99"),
    (CLASSIFY, {"examples": [{"text": "a"}]}, 400, '"signature_name": "classify"'),
    (CLASSIFY, {"examples": [{}], "signature_name": "classify"}, 400, "text"),
    ("/v1/models/other:predict", {"instances": ["a"]}, 404, "named bert, not 'other'"),
    ("/v1/models/bert/versions/2:predict", {"instances": ["a"]}, 404, "only version 1"),
    (PREDICT, {"instances": ["a"], "top_k": 0}, 400, "top_k"),
    (PREDICT, {"inputs": ["a"], "top_k": 1, "signature_name": "embed"}, 400, "top_k is for"),
    (PREDICT, {"inputs": {"text": ["a"], "text_pair": ["b"]}}, 400, "would not read 'text_pair'"),
    (PREDICT, {"inputs": "a"}, 400, "must be a list"),
    (PREDICT, {"inputs": [{"b64": "bXkgcORzc3dvcmQ="}]}, 400, "not UTF-8"),  # Latin-1.
    (PREDICT, TO_CLASSIFY | {"inputs": ["plain"]}, 400, "serialized"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{"text": {"b64": "bXkgcORzc3dvcmQ="}}]}, 400, "UTF-8"),
    (
        CLASSIFY,
        TO_CLASSIFY | {"examples": [{"text": "a", "text_pair": "b"}]},
        400,
        "would not read",
    ),
    (PREDICT, {"inputs": ["a"] * 257}, 400, "at most 256"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{}] * 200, "context": {"a": "a" * 999}}, 413, "over"),
    # TF Serving's source refuses each of these.
    (PREDICT, {"instances": ["a"], "signature_name": None}, 400, "must be a string"),
    (PREDICT, {"instances": ["a", {"text": "b"}]}, 400, "Each instance"),
    (PREDICT, {"instances": [{"b64": "YQ==", "more": 1}]}, 400, "Each instance"),
    (PREDICT, {"instances": ["\ud800"]}, 400, "surrogate"),
    (PREDICT, {"instances": [["a"], "b"]}, 400, "must hold strings"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{"text": "a", "b": None}]}, 400, "null"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{"text": "a", "b": [1, 2.5]}]}, 400, "such as 1.0"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{"text": "a", "b": 2**63}]}, 400, "whole numbers"),
    (CLASSIFY, TO_CLASSIFY | {"examples": [{"text": "a"}, {"text": 1}]}, 400, "one string"),
    (REGRESS, TO_CLASSIFY | {"examples": [{"text": "a"}]}, 400, "does not regress"),
    ("/v1/models/bert/labels/stable:predict", {"instances": ["a"]}, 400, "no label"),
    ("/v1/models/bert:explain", {"instances": ["a"]}, 400, "no route"),
    ("/v1/models", None, 400, "no route"),
    ("/other", None, 404, "no route"),
]


@pytest.fixture(scope="module")
def server(exported):
    line = command_line("serve", model_dir=exported, port=0, max_body_bytes=150_000)
    with started(line, environment()) as server:
        yield server
        server.process.terminate()
        assert (server.process.stderr.read(), server.process.wait()) == ("", 0)


@pytest.fixture(scope="module")
def expected(trained):
    return [answer["probabilities"] for answer in bert_tf.load(trained).predict(TEXTS)]


def test_status_and_metadata(server):
    assert server.ask("/v1/models/bert").json["model_version_status"][0]["state"] == "AVAILABLE"
    metadata = server.ask("/v1/models/bert/versions/1/metadata").json["metadata"]
    default = metadata["signature_def"]["signature_def"]["serving_default"]
    assert default["inputs"]["text"]["dtype"] == "DT_STRING"


def test_rows_columns_and_classify(server, expected):
    wanted = pytest.approx(expected[0], abs=1e-5)
    for row in (TEXTS[0], {"text": TEXTS[0]}, {"b64": "QWRhIGxpZnRlZCB0aGUgcmVkIGtldHRsZS4"}):
        (answer,) = server.ask(PREDICT, {"instances": [row]}).json["predictions"]
        assert answer == {"label": "红", "labels": ["old", "shiny", "红"], "probabilities": wanted}
    assert server.ask(PREDICT, {"inputs": {"text": TEXTS[:1]}}).json["outputs"][
        "probabilities"
    ] == [wanted]
    (vector,) = server.ask(PREDICT, {"signature_name": "embed", "inputs": ["a"]}).json["outputs"]
    assert len(vector) == 32
    body = {"signature_name": "classify", "examples": [{"text": TEXTS[0]}]}
    (scores,) = server.ask(CLASSIFY, body).json["results"]
    assert list(dict(scores)) == ["old", "shiny", "红"]
    assert list(dict(scores).values()) == wanted


def test_what_tf_serving_takes_is_taken(server):
    def classified(**body):
        return server.ask(CLASSIFY, TO_CLASSIFY | body).json["results"]

    plain = server.ask(PREDICT, {"inputs": TEXTS})
    assert server.ask(PREDICT, {"inputs": {"text": TEXTS, "label_ids": [0]}}).json == plain.json
    packed = gzip.compress(json.dumps({"inputs": TEXTS, "more": " " * 50_000}).encode())
    assert server.ask(PREDICT, packed, {"Content-Encoding": "gzip"}).json == plain.json
    own, shared = {"text": TEXTS[-1]}, {"text": TEXTS[0], "more": [True, 2], "none": []}
    assert classified(examples=[own, {}], context=shared) == classified(examples=[own, shared])


def test_a_bad_gzip_body_is_refused(server):
    for body, status in ((gzip.compress(b" " * 10**8), 413), (b"not gzip", 400)):
        assert server.ask(PREDICT, body, {"Content-Encoding": "gzip"}).status == status


def test_top_k_gives_the_likeliest_labels(server, expected):
    order = np.argsort(expected[0])[::-1][:2]
    labels = [["old", "shiny", "红"][n] for n in order]
    best = [expected[0][n] for n in order]
    (answer,) = server.ask(PREDICT, {"instances": TEXTS[:1], "top_k": 2}).json["predictions"]
    assert_same_answers(answer, {"label": "红", "labels": labels, "probabilities": best})
    body = TO_CLASSIFY | {"examples": [{"text": TEXTS[0]}], "top_k": 1}
    assert_same_answers(server.ask(CLASSIFY, body).json["results"], [[[labels[0], best[0]]]])


def test_a_thousand_good_and_bad_requests_from_sixteen_clients(server, expected):
    def one(number):
        if number % 5 == 0:
            path, body, status, cause = BAD[number // 5 % len(BAD)]
            reply = server.ask(path, body)
            assert (reply.status, cause in reply.json["error"]) == (status, True), reply
        else:
            start = number % len(TEXTS)
            reply = server.ask(PREDICT, {"instances": TEXTS[start : start + 3]}).json
            for answer, wanted in zip(
                reply["predictions"], expected[start : start + 3], strict=True
            ):
                assert answer["probabilities"] == pytest.approx(wanted, abs=1e-5)

    with concurrent.futures.ThreadPoolExecutor(16) as clients:
        # oneDNN caches a kernel for each shape of batch, so memory grows until most have come.
        list(clients.map(one, range(3000)))
        warm = psutil.Process(server.process.pid).memory_info().rss
        list(clients.map(one, range(1000)))
    assert psutil.Process(server.process.pid).memory_info().rss < 1.03 * warm


def test_the_page_in_a_browser(browser, server, expected):
    browser.get(server.url)
    browser.find_element("name", "text").send_keys(TEXTS[0])
    browser.find_element("tag name", "button").click()
    rows = WebDriverWait(browser, 60).until(lambda b: b.find_elements("css selector", "tbody tr"))
    assert len(rows) == 3
    assert rows[0].text.split()[-2:] == ["红", f"{max(expected[0]):.1%}"]


def test_health_and_metrics(server, expected):
    assert server.ask("/health").json == {"status": "ok", "version": 1}
    before = collections.defaultdict(float, server.metrics())
    server.ask(PREDICT, {"instances": TEXTS[:3], "top_k": 1})
    server.ask(PREDICT, {})
    server.ask("/page/explain", {"texts": TEXTS[:1]})  # Its own questions are no traffic.
    grown = {key: value - before[key] for key, value in server.metrics().items()}
    assert [grown["bert_tf_requests_total", "predict", code] for code in ("200", "400")] == [1, 1]
    assert grown["bert_tf_request_seconds_count", "predict"] == 2
    assert (grown["bert_tf_batch_rows_sum",] > 3, before["bert_tf_model_version",]) == (True, 1)
    assert grown["bert_tf_answers_total", "红", "1"] == grown["bert_tf_confidence_count", "1"] == 3
    assert grown["bert_tf_confidence_sum", "1"] == pytest.approx(np.max(expected[:3], 1).sum())


def test_no_request_is_dropped_by_a_new_version_or_by_sigterm(tmp_path):
    def keep_asking():
        statuses = set()
        while server.ask("/health").json["version"] == 1:
            statuses.add(server.ask(PREDICT, {"instances": TEXTS}).status)
        return statuses

    shutil.copytree(ONNX / "1", tmp_path / "1")
    with started(command_line("serve", model_dir=tmp_path, port=0), environment()) as server:
        with concurrent.futures.ThreadPoolExecutor(4) as clients:
            asking = [clients.submit(keep_asking) for _ in range(4)]
            shutil.copytree(ONNX / "1", tmp_path / "2")
        assert [future.result() for future in asking] == [{200}] * 4

        body = json.dumps({"instances": [TEXTS[0] * 20] * 256}).encode()
        connection = server.send(PREDICT, body[:10], {"Content-Length": str(len(body))})
        server.process.terminate()
        connection.send(body[10:])
        assert len(json.load(connection.getresponse())["predictions"]) == 256
        assert server.process.wait(60) == 0


def test_a_pretrained_folder_gives_vectors(pretrained):
    with serving(pretrained) as server:
        vectors = np.array(server.ask(PREDICT, {"instances": TEXTS[:2]}).json["predictions"])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors, bert_tf.embed(TEXTS[:2], pretrained), atol=1e-5)


@pytest.mark.slow
def test_a_run_folder_has_all_that_its_export_has(trained, server):
    with serving(trained, max_body_bytes=150_000) as own:
        for path, body in (
            (PREDICT, {"instances": TEXTS}),
            (CLASSIFY, {"signature_name": "classify", "examples": [{"text": TEXTS[0]}]}),
            (PREDICT, {"signature_name": "embed", "inputs": TEXTS}),
            (PREDICT, {"signature_name": "token_ids", "inputs": IDS}),
        ):
            assert_same_answers(own.ask(path, body).json, server.ask(path, body).json)
        for path, body, status, cause in BAD:
            reply = own.ask(path, body)
            assert (reply.status, cause in reply.json["error"]) == (status, True), reply
        metadata = own.ask("/v1/models/bert/metadata").json["metadata"]
    defs = metadata["signature_def"]["signature_def"]
    assert defs.keys() >= {"serving_default", "classify", "embed", "token_ids"}
