"""TF Serving's gRPC stubs, and OpenAI's and Cohere's own libraries, on each kind of export."""

import contextlib

import cohere
import grpc
import numpy as np
import openai
import pytest
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

import bert_tf
from bert_tf import UserError
from bert_tf.search.reranker import Reranker
from tests.serving import REGRESS, serving
from tests.support import ROOT, run, with_settings

RELEASED = ROOT / "tests/data/release_1"
TEXTS = ["Ada lifted the red kettle.", "", "我在北京", "the old ladder " * 40]
SPEC = {"name": "bert"}
Code = grpc.StatusCode


@contextlib.contextmanager
def with_grpc(folder):
    with serving(folder, grpc_port=0) as server, grpc.insecure_channel(server.grpc) as channel:
        yield server, prediction_service_pb2_grpc.PredictionServiceStub(channel), channel


def to_predict(spec=SPEC, output_filter=(), **inputs):
    tensors = {name: tf.make_tensor_proto(value) for name, value in inputs.items()}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=output_filter)


def examples(texts):
    features = ({"text": {"bytes_list": {"value": [text.encode()]}}} for text in texts)
    return {"example_list": {"examples": [{"features": {"feature": one}} for one in features]}}


def refusal(method, request, **more):
    with pytest.raises(grpc.RpcError) as caught:
        method(request, **more)
    return caught.value.code(), caught.value.details()


def close(actual, wanted):
    np.testing.assert_allclose(actual, wanted, atol=1e-5, rtol=0)


@pytest.fixture(scope="module", params=["saved_model", "onnx"])
def classifier(request, exported):
    folder = exported if request.param == "saved_model" else RELEASED / "int8"
    with with_grpc(folder) as clients:
        yield *clients, bert_tf.load(folder).predict(TEXTS)


def test_predict(classifier):
    _, stub, _, expected = classifier
    reply = stub.Predict(to_predict(text=TEXTS))
    spec = reply.model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == ("bert", 1, "serving_default")
    probabilities = [answer["probabilities"] for answer in expected]
    close(tf.make_ndarray(reply.outputs["probabilities"]), probabilities)
    close(reply.outputs["probabilities"].float_val, np.ravel(probabilities))  # As old clients do.
    assert list(reply.outputs["label"].string_val) == [a["label"].encode() for a in expected]

    request = to_predict(text=TEXTS, output_filter=["probabilities"])
    (best,) = stub.Predict(request, metadata=[("top_k", "1")]).outputs.values()
    close(tf.make_ndarray(best), np.max(probabilities, axis=1, keepdims=True))


def test_classify(classifier):
    _, stub, _, expected = classifier
    spec = SPEC | {"signature_name": "classify"}
    request = classification_pb2.ClassificationRequest(model_spec=spec, input=examples(TEXTS))
    rows = stub.Classify(request).result.classifications
    for row, answer in zip(rows, expected, strict=True):
        assert [one.label for one in row.classes] == answer["labels"]
        close([one.score for one in row.classes], answer["probabilities"])
    request.input.example_list.examples.add()
    code, details = refusal(stub.Classify, request)
    assert (code, "one string named 'text'" in details) == (Code.INVALID_ARGUMENT, True)


def test_metadata_and_status(classifier):
    _, stub, channel, expected = classifier
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=SPEC)
    assert refusal(stub.GetModelMetadata, request)[0] == Code.INVALID_ARGUMENT
    request.metadata_field.append("signature_def")
    defs = get_model_metadata_pb2.SignatureDefMap()
    assert stub.GetModelMetadata(request).metadata["signature_def"].Unpack(defs)
    default = defs.signature_def["serving_default"]
    assert tf.as_dtype(default.inputs["text"].dtype) == tf.string
    shape = tf.TensorShape(default.outputs["probabilities"].tensor_shape)
    assert shape.as_list() == [None, len(expected[0]["labels"])]

    request = get_model_status_pb2.GetModelStatusRequest(model_spec=SPEC)
    reply = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(request)
    (status,) = reply.model_version_status
    assert (status.version, status.state, status.status.error_code) == (1, status.AVAILABLE, 0)


def test_bad_requests_get_tf_servings_codes(classifier):
    _, stub, _, _ = classifier
    for request, code, cause in [
        (to_predict({}, text=["a"]), Code.INVALID_ARGUMENT, "model's name"),
        (to_predict({"name": "other"}, text=["a"]), Code.NOT_FOUND, "named bert"),
        (to_predict(SPEC | {"version": {}}, text=["a"]), Code.NOT_FOUND, "only version 1"),
        (to_predict(SPEC | {"version_label": "x"}, text=["a"]), Code.INVALID_ARGUMENT, "no label"),
        (to_predict(text=["a"], more=[1]), Code.INVALID_ARGUMENT, "exactly the inputs text"),
        (to_predict(text=[1]), Code.INVALID_ARGUMENT, "DT_STRING"),
        (to_predict(text=[["a"]]), Code.INVALID_ARGUMENT, "shape"),
        (to_predict(text=["a"] * 257), Code.INVALID_ARGUMENT, "at most 256"),
        (to_predict(text=["北京".encode("gbk")]), Code.INVALID_ARGUMENT, "not UTF-8"),
        (to_predict(text=["a"], output_filter=["x"]), Code.INVALID_ARGUMENT, "output_filter"),
        (to_predict(text=["a" * (5 << 20)]), Code.RESOURCE_EXHAUSTED, "larger than max"),
    ]:
        found, details = refusal(stub.Predict, request)
        assert (found, cause in details) == (code, True), details


def test_two_servers_do_not_share_a_grpc_port(classifier):
    port = classifier[0].grpc.rpartition(":")[2]
    with pytest.raises(UserError, match="Change --grpc_port"):
        run("serve", model_dir=RELEASED / "onnx", port=0, grpc_port=port)


@pytest.mark.parametrize("form", [pytest.param("saved_model", marks=pytest.mark.slow), "run"])
def test_regress(form, tmp_path):
    folder = RELEASED / "regression"
    expected = [answer["score"] for answer in bert_tf.load(folder).predict(TEXTS)]
    if form != "run":
        run("export", model_dir=folder, export_dir=(folder := tmp_path), format=form)
    spec = SPEC | {"signature_name": "regress"}
    with with_grpc(folder) as (server, stub, _):
        reply = stub.Regress(
            regression_pb2.RegressionRequest(model_spec=spec, input=examples(TEXTS))
        )
        close([one.value for one in reply.result.regressions], expected)
        body = {"examples": [{"text": text} for text in TEXTS]}
        assert '"signature_name": "regress"' in server.ask(REGRESS, body).json["error"]
        close(server.ask(REGRESS, body | {"signature_name": "regress"}).json["results"], expected)


def test_openais_client(pretrained, monkeypatch):
    monkeypatch.setenv("BERT_TF_API_KEY", "secret")
    expected = bert_tf.embed(TEXTS, pretrained)
    with serving(pretrained) as server:
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="secret")
        for more in ({}, {"encoding_format": "float", "dimensions": 32}):
            reply = client.embeddings.create(model="any", input=TEXTS, **more)
            close([row.embedding for row in reply.data], expected)
        assert (reply.model, [row.index for row in reply.data]) == ("bert", [0, 1, 2, 3])
        reply = client.embeddings.create(model="any", input="red kettle")
        assert (len(reply.data), reply.usage.total_tokens) == (1, 4)
        for bad, cause in (
            ({"input": [[1, 2]]}, "token ids"),
            ({"dimensions": 8}, "32 dimensions"),
        ):
            with pytest.raises(openai.BadRequestError, match=cause):
                client.embeddings.create(**{"model": "any", "input": "a"} | bad)
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="other").embeddings.create(model="any", input="a")


def test_a_classifier_gives_vectors_if_its_export_can_but_does_not_rerank(classifier):
    server = classifier[0]
    reply = server.ask("/v1/embeddings", {"input": TEXTS}).json
    if "embed" in server.app.models.watcher.current.signature_names:
        close([np.linalg.norm(row["embedding"]) for row in reply["data"]], [1] * len(TEXTS))
    else:
        assert "--embedding_only" in reply["error"]["message"]
    reply = server.ask("/v2/rerank", {"query": "a", "documents": ["b"]})
    assert (reply.status, "cannot rerank" in reply.json["message"]) == (400, True)


@pytest.mark.parametrize(("model", "labels"), [("single", ["a", "no", "yes"]), ("regression", [])])
def test_coheres_clients(model, labels, tmp_path):
    folder = with_settings(model, tmp_path / "run", labels=labels, takes_pairs=True)
    scores = Reranker(str(folder))("a red kettle", TEXTS)
    order = np.argsort(-scores)
    asked = {"model": "any", "query": "a red kettle"}
    with serving(folder) as server:
        address = {"api_key": "none", "base_url": server.url}
        results = cohere.ClientV2(**address).rerank(**asked, documents=TEXTS, top_n=3).results
        assert [result.index for result in results] == order[:3].tolist()
        shown = scores if labels else 1 / (1 + np.exp(-scores))
        close([result.relevance_score for result in results], shown[order[:3]])
        documents = [{"text": text} for text in TEXTS]
        reply = cohere.Client(**address).rerank(**asked, documents=documents, return_documents=True)
        assert [result.document.text for result in reply.results] == [TEXTS[n] for n in order]
        with pytest.raises(cohere.BadRequestError, match="one or more"):
            cohere.ClientV2(**address).rerank(**asked, documents=[])
        with pytest.raises(cohere.BadRequestError, match="max_tokens_per_doc"):
            cohere.ClientV2(**address).rerank(**asked, documents=TEXTS, max_tokens_per_doc=2)
