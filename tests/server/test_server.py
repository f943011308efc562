import collections
import concurrent.futures
import http.client
import json
import re
import shutil
import subprocess
import urllib.error
import urllib.request

import numpy as np
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from selenium.webdriver.support.wait import WebDriverWait

import bert_tf
from bert_tf.server.app import create_app
from bert_tf.server.options import ServerOptions
from tests.support import ROOT, assert_same_answers, command_line, environment

ONNX = ROOT / "tests/data/release_1/int8"
TEXTS = [f"Ada lifted the {word} kettle." + " b" * n for word in ("red", "old") for n in range(12)]
PREDICT, CLASSIFY = "/v1/models/bert:predict", "/v1/models/bert:classify"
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
    ("/v1/models/other:predict", {"instances": ["a"]}, 404, "only version 1 of bert"),
    ("/v1/models/bert/versions/2:predict", {"instances": ["a"]}, 404, "only version 1"),
]


class Server:
    def __init__(self, process, url):
        self.process, self.url = psutil.Process(process.pid), url

    def ask(self, path, body=None):
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        try:
            with urllib.request.urlopen(self.url + path, data, timeout=60) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)


@pytest.fixture(scope="module")
def server(exported, tmp_path_factory):
    line = command_line("serve", model_dir=exported, port=0, max_body_bytes=150_000)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment()) as process:
        try:
            yield Server(process, re.findall(r"http://127.0.0.1:\d+", process.stderr.readline())[0])
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.fixture(scope="module")
def expected(trained):
    return [answer["probabilities"] for answer in bert_tf.load(trained).predict(TEXTS)]


def test_status_and_metadata(server):
    assert server.ask("/v1/models/bert")[1]["model_version_status"][0]["state"] == "AVAILABLE"
    metadata = server.ask("/v1/models/bert/versions/1/metadata")[1]["metadata"]
    default = metadata["signature_def"]["signature_def"]["serving_default"]
    assert default["inputs"]["text"]["dtype"] == "DT_STRING"


def test_rows_columns_and_classify(server, expected):
    wanted = pytest.approx(expected[0], abs=1e-5)
    for row in (TEXTS[0], {"text": TEXTS[0]}, {"b64": "QWRhIGxpZnRlZCB0aGUgcmVkIGtldHRsZS7/"}):
        (answer,) = server.ask(PREDICT, {"instances": [row]})[1]["predictions"]
        assert answer == {"label": "红", "labels": ["old", "shiny", "红"], "probabilities": wanted}
    assert server.ask(PREDICT, {"inputs": {"text": TEXTS[:1]}})[1]["outputs"]["probabilities"] == [
        wanted
    ]
    (vector,) = server.ask(PREDICT, {"signature_name": "embed", "inputs": ["\ud800"]})[1]["outputs"]
    assert len(vector) == 32
    body = {"signature_name": "classify", "examples": [{"text": TEXTS[0]}]}
    (scores,) = server.ask(CLASSIFY, body)[1]["results"]
    assert list(dict(scores)) == ["old", "shiny", "红"]
    assert list(dict(scores).values()) == wanted


def test_a_thousand_good_and_bad_requests_from_sixteen_clients(server, expected):
    def one(number):
        if number % 5 == 0:
            path, body, status, cause = BAD[number // 5 % len(BAD)]
            found, reply = server.ask(path, body)
            assert (found, cause in reply["error"]) == (status, True), reply
        else:
            start = number % len(TEXTS)
            status, reply = server.ask(PREDICT, {"instances": TEXTS[start : start + 3]})
            for answer, wanted in zip(
                reply["predictions"], expected[start : start + 3], strict=True
            ):
                assert answer["probabilities"] == pytest.approx(wanted, abs=1e-5)

    with concurrent.futures.ThreadPoolExecutor(16) as clients:
        # oneDNN caches a kernel for each shape of batch, so memory grows until most have come.
        list(clients.map(one, range(3000)))
        warm = server.process.memory_info().rss
        list(clients.map(one, range(1000)))
    assert server.process.memory_info().rss < 1.03 * warm


def test_the_page_in_a_browser(browser, server, expected):
    browser.get(server.url)
    browser.find_element("name", "text").send_keys(TEXTS[0])
    browser.find_element("tag name", "button").click()
    rows = WebDriverWait(browser, 60).until(lambda b: b.find_elements("css selector", "tbody tr"))
    assert len(rows) == 3
    assert rows[0].text.split()[-2:] == ["红", f"{max(expected[0]):.1%}"]


def test_health_and_metrics(server):
    def metrics():
        with urllib.request.urlopen(server.url + "/metrics", timeout=60) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    assert server.ask("/health") == (200, {"status": "ok", "version": 1})
    before = collections.defaultdict(float, metrics())
    server.ask(PREDICT, {"instances": TEXTS[:3]})
    server.ask(PREDICT, {})
    grown = {key: value - before[key] for key, value in metrics().items()}
    assert [grown["bert_tf_requests_total", "predict", code] for code in ("200", "400")] == [1, 1]
    assert grown["bert_tf_request_seconds_count", "predict"] == 2
    assert (grown["bert_tf_batch_rows_sum",], before["bert_tf_model_version",]) == (3, 1)


def test_a_new_version_is_served_once_it_is_whole(tmp_path, caplog):
    def labels():
        return client.post(PREDICT, json={"instances": ["a"]}).json["predictions"][0]["labels"]

    shutil.copytree(ONNX / "1", tmp_path / "1")
    app = create_app(str(tmp_path / "1"), ServerOptions(str(tmp_path)))
    client, watcher, model = app.test_client(), app.config["WATCHER"], tmp_path / "2/model.onnx"
    old, whole = labels(), (ONNX / "1/model.onnx").read_bytes()
    shutil.copytree(ONNX / "1", tmp_path / "2")
    stored = json.loads((path := tmp_path / "2/assets.extra/bert_tf.json").read_text())
    stored["task"]["labels"] = new = [f"new {label}" for label in old]
    path.write_text(json.dumps(stored))
    model.write_bytes(whole[:1000])
    for _ in range(3):
        watcher.poll()
    assert (labels(), caplog.text.count("Still serving")) == (old, 1)
    model.write_bytes(whole)
    watcher.poll()
    assert labels() == old  # It might still be growing.
    watcher.poll()
    assert (labels(), client.get("/health").json["version"]) == (new, 2)


def test_no_request_is_dropped_by_a_new_version_or_by_sigterm(tmp_path):
    def keep_asking():
        statuses = set()
        while server.ask("/health")[1]["version"] == 1:
            statuses.add(server.ask(PREDICT, {"instances": TEXTS})[0])
        return statuses

    shutil.copytree(ONNX / "1", tmp_path / "1")
    line = command_line("serve", model_dir=tmp_path, port=0)
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True, env=environment()) as process:
        try:
            server = Server(process, re.findall(r"http://[\d.]+:\d+", process.stderr.readline())[0])
            with concurrent.futures.ThreadPoolExecutor(4) as clients:
                asking = [clients.submit(keep_asking) for _ in range(4)]
                shutil.copytree(ONNX / "1", tmp_path / "2")
            assert [future.result() for future in asking] == [{200}] * 4

            body = json.dumps({"instances": [TEXTS[0] * 20] * 256}).encode()
            connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=60)
            connection.request("POST", PREDICT, body[:10], {"Content-Length": str(len(body))})
            process.terminate()
            connection.send(body[10:])
            assert len(json.load(connection.getresponse())["predictions"]) == 256
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_pretrained_folder_gives_vectors(pretrained):
    client = create_app(None, ServerOptions(str(pretrained))).test_client()
    vectors = np.array(client.post(PREDICT, json={"instances": TEXTS[:2]}).json["predictions"])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors, bert_tf.embed(TEXTS[:2], pretrained), atol=1e-5)


@pytest.mark.slow
def test_a_run_folder_has_all_that_its_export_has(trained, server):
    client = create_app(None, ServerOptions(str(trained))).test_client()
    for path, body in (
        (PREDICT, {"instances": TEXTS}),
        (CLASSIFY, {"signature_name": "classify", "examples": [{"text": TEXTS[0]}]}),
        (PREDICT, {"signature_name": "embed", "inputs": TEXTS}),
        (PREDICT, {"signature_name": "token_ids", "inputs": IDS}),
    ):
        assert_same_answers(client.post(path, json=body).json, server.ask(path, body)[1])
    for path, body, status, cause in (row for row in BAD if row[2] != 413):
        reply = client.post(path, data=body if isinstance(body, bytes) else json.dumps(body))
        assert (reply.status_code, cause in reply.json["error"]) == (status, True)
    defs = client.get("/v1/models/bert/metadata").json["metadata"]["signature_def"]["signature_def"]
    assert defs.keys() >= {"serving_default", "classify", "embed", "token_ids"}
