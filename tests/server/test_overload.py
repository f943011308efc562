"""A model that is held in one batch, while clients come and go."""

import concurrent.futures
import json
import shutil
import threading
import time

import grpc
import pytest

from bert_tf.inference.predictor import Predictor
from bert_tf.server import web, workers
from bert_tf.server.messages import message
from tests.serving import PREDICT, serving, started
from tests.support import ROOT, command_line, environment

RELEASED = ROOT / "tests/data/release_1"
LIMIT = 100_000
LARGE = {"instances": ["held " * (LIMIT // 5 - 10)]}


class Held:
    def __init__(self, server):
        self.server, self.go, self.texts = server, threading.Event(), []

    def wait_for(self, count, *metric):
        deadline = time.monotonic() + 60
        while self.server.metrics().get(metric) != count:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def hold(self, body):
        connection = self.server.send(PREDICT, body)
        while not self.texts:
            time.sleep(0.01)
        return connection


@pytest.fixture
def held(monkeypatch):
    def answer(predictor, examples):
        held.texts += [example.text[:5] for example in examples]
        assert not examples[0].text.startswith("held") or held.go.wait(120)
        return usual(predictor, examples)

    usual = Predictor.answer
    monkeypatch.setattr(workers, "MOST_SMALL", 4)
    with serving(RELEASED / "int8", max_body_bytes=LIMIT, grpc_port=0) as server:
        held = Held(server)
        monkeypatch.setattr(Predictor, "answer", answer)
        yield held
        held.go.set()


def test_large_requests_are_bounded_and_dropped_when_their_clients_leave(held):
    server = held.server
    first = held.hold(LARGE)
    waiting = [server.send(PREDICT, LARGE) for _ in range(7)]
    held.wait_for(7, "bert_tf_waiting_requests")
    refused = server.ask(PREDICT, LARGE)
    assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
    assert server.ask("/health").status == 200
    assert server.ask(PREDICT, {"instances": ["short"]}).status == 200

    for connection in waiting:
        connection.close()
    held.wait_for(0, "bert_tf_waiting_requests")
    held.wait_for(7, "bert_tf_requests_total", "predict", "499")
    held.go.set()
    assert [first.getresponse().status, server.ask(PREDICT, LARGE).status] == [200, 200]
    assert held.texts == ["held ", "short", "held "]


def test_a_long_request_stops_at_its_next_batch(held):
    held.hold({"instances": ["held " * 1500] * 10}).close()
    held.wait_for(1, "bert_tf_requests_total", "predict", "499")
    held.go.set()
    assert held.server.ask(PREDICT, {"instances": ["after" * 1500]}).status == 200
    assert held.texts == ["held ", "after"]


def test_grpc_shares_the_room_and_its_cancelled_calls_are_dropped(held):
    tensor = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": 1}]}, "string_val": [b"grpc"]}
    request = message("PredictRequest")(model_spec={"name": "bert"}, inputs={"text": tensor})
    first = held.hold({"instances": ["held"]})
    with grpc.insecure_channel(held.server.grpc) as channel:
        predict = channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
        calls = [predict.future(request.SerializeToString()) for _ in range(3)]
        held.wait_for(3, "bert_tf_waiting_requests")
        with pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
            predict(request.SerializeToString())
        assert held.server.ask(PREDICT, {"instances": ["a"]}).status == 503
        assert held.server.ask("/health").status == 200
        for call in calls[1:]:
            call.cancel()
        held.wait_for(1, "bert_tf_waiting_requests")
        held.server.app.stopping.set()  # Those that still wait get their answers.
        time.sleep(0.5)
        held.go.set()
        assert (first.getresponse().status, bool(calls[0].result())) == (200, True)
    assert held.texts == ["held", "grpc"]


def test_a_stalled_body_gives_up_its_place(held, monkeypatch):
    monkeypatch.setattr(web, "_STALLED_SECONDS", 0.05)
    for _ in range(9):
        stalled = held.server.send(PREDICT, b" " * 20_000, {"Content-Length": str(LIMIT)})
        assert stalled.getresponse().status == 408


@pytest.mark.slow
@pytest.mark.parametrize(("export", "engine"), [("onnx", "openvino"), ("saved_model", "auto")])
def test_sigterm_while_a_version_loads_and_clients_leave(export, engine, tmp_path):
    def come_and_leave():
        while not has_stopped.is_set():
            server.send(PREDICT, body).close()

    has_stopped, body = threading.Event(), json.dumps({"instances": ["a b " * 900] * 64}).encode()
    shutil.copytree(RELEASED / export / "1", tmp_path / "1")
    line = command_line("serve", model_dir=tmp_path, port=0, engine=engine)
    with started(line, environment()) as server, concurrent.futures.ThreadPoolExecutor(1) as client:
        client.submit(come_and_leave)
        shutil.copytree(tmp_path / "1", tmp_path / "2")
        time.sleep(2)  # Its second look at the folder starts to load.
        server.process.terminate()
        has_stopped.set()
        assert server.process.wait(60) == 0
        assert "Traceback" not in server.process.stderr.read()
