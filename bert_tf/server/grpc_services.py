"""TF Serving's `PredictionService`, and `GetModelStatus` of its `ModelService`."""

import asyncio
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from http import HTTPStatus
from typing import Any

import grpc
from absl import logging
from google.protobuf.message import DecodeError

from bert_tf.errors import UserError
from bert_tf.server import refusals, tensors, workers
from bert_tf.server.app import App
from bert_tf.server.messages import message
from bert_tf.server.models import Models
from bert_tf.server.prediction import Call
from bert_tf.server.tf_example import TfExample
from bert_tf.server.watching import ModelSpec
from bert_tf.server.web import CLIENT_LEFT, FAILURE

Headers = Mapping[str, str]
_Method = Callable[[Models, Any, Headers], Any]
_SIGNATURES = "signature_def"
_CODES = {
    HTTPStatus.BAD_REQUEST: grpc.StatusCode.INVALID_ARGUMENT,
    HTTPStatus.UNAUTHORIZED: grpc.StatusCode.UNAUTHENTICATED,
    HTTPStatus.NOT_FOUND: grpc.StatusCode.NOT_FOUND,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: grpc.StatusCode.RESOURCE_EXHAUSTED,
    HTTPStatus.INTERNAL_SERVER_ERROR: grpc.StatusCode.INTERNAL,
    HTTPStatus.SERVICE_UNAVAILABLE: grpc.StatusCode.UNAVAILABLE,
}


async def start(app: App, address: str) -> tuple[Any, int]:
    """The server, and its port."""
    services = {
        "PredictionService": {
            "Predict": ("PredictRequest", _predict),
            "Classify": ("ClassificationRequest", _classify),
            "Regress": ("RegressionRequest", _regress),
            "GetModelMetadata": ("GetModelMetadataRequest", _metadata),
        },
        "ModelService": {"GetModelStatus": ("GetModelStatusRequest", _status)},
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            f"tensorflow.serving.{service}",
            {name: _handler(app, name, *method) for name, method in methods.items()},
        )
        for service, methods in services.items()
    ]
    settings = {
        "grpc.max_receive_message_length": app.options.max_body_bytes,
        "grpc.so_reuseport": 0,  # Else two servers would share one port's requests.
    }
    most = 2 * (workers.MOST_SMALL + workers.MOST_LARGE)
    server = grpc.aio.server(None, handlers, None, list(settings.items()), most)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        raise UserError(f"Cannot listen on {address}. Change --grpc_port.") from None
    await server.start()
    return server, port


def _handler(app: App, name: str, request_type: str, method: _Method) -> Any:
    def answer(content: bytes, headers: Headers) -> bytes:
        assert app.models
        try:
            request = message(request_type).FromString(content)
        except DecodeError:
            raise UserError(f"The request is not a {request_type}.") from None
        return method(app.models, request, headers).SerializeToString()

    async def handle(content: bytes, context: Any) -> bytes:
        started = time.perf_counter()
        status: int = HTTPStatus.OK
        headers = dict(context.invocation_metadata())
        try:
            app.access.check_key(headers.get("authorization", ""))
            with app.workers.admit(len(content)) as place:
                return await place.run(functools.partial(answer, content, headers))
        except UserError as refusal:
            status, reason = refusals.status_of(refusal), str(refusal)
        except asyncio.CancelledError:
            status = CLIENT_LEFT
            raise
        except Exception:
            logging.exception("A request to %s failed.", name)
            status, reason = HTTPStatus.INTERNAL_SERVER_ERROR, FAILURE
        finally:
            app.monitor.count_request(name, status, time.perf_counter() - started)
        return await context.abort(_CODES[HTTPStatus(status)], reason)

    return grpc.unary_unary_rpc_method_handler(handle)


def _predict(models: Models, request: Any, headers: Headers) -> Any:
    call, response = _call(models, request, headers, "PredictResponse")
    specs = call.signature.inputs
    if set(request.inputs) != set(specs):
        raise UserError(f"Send exactly the inputs {', '.join(specs)}.")
    limit = models.options.max_body_bytes
    inputs = {name: tensors.read(request.inputs[name], name, specs[name], limit) for name in specs}
    outputs = call.predict(inputs)
    names = list(request.output_filter or outputs)
    if len(outputs.keys() & names) != len(names):
        raise UserError(f"output_filter may name {', '.join(outputs)}, each once.")
    for name in names:
        tensors.write(outputs[name], response.outputs[name])
    return response


def _classify(models: Models, request: Any, headers: Headers) -> Any:
    call, response = _call(models, request, headers, "ClassificationResponse")
    for row in call.classify(*_examples(request.input)):
        classes = response.result.classifications.add().classes
        for label, score in row:
            classes.add(label=label, score=score)
    return response


def _regress(models: Models, request: Any, headers: Headers) -> Any:
    call, response = _call(models, request, headers, "RegressionResponse")
    for value in call.regress(*_examples(request.input)):
        response.result.regressions.add(value=value)
    return response


def _metadata(models: Models, request: Any, headers: Headers) -> Any:
    if set(request.metadata_field) != {_SIGNATURES}:
        raise UserError(f"metadata_field must be {_SIGNATURES}.")
    model = models.one(_spec(request))
    response = message("GetModelMetadataResponse")()
    response.model_spec.name = request.model_spec.name
    response.model_spec.version.value = model.version
    packed = response.metadata[_SIGNATURES]
    packed.type_url = "type.googleapis.com/tensorflow.serving.SignatureDefMap"
    packed.value = model.signature_defs().SerializeToString()
    return response


def _status(models: Models, request: Any, headers: Headers) -> Any:
    return models.status(_spec(request))


def _spec(request: Any) -> ModelSpec:
    spec = request.model_spec
    if not spec.name:
        raise UserError("The request needs the model's name in model_spec.")
    version = spec.version.value if spec.HasField("version") else None
    label = spec.version_label if spec.HasField("version_label") else None
    return ModelSpec(spec.name, version, label)


def _call(models: Models, request: Any, headers: Headers, response_type: str) -> tuple[Call, Any]:
    """With a response that says which version and signature answer."""
    top_k: Any = headers.get("top_k")
    top_k = int(top_k) if top_k and top_k.isdecimal() and len(top_k) < 10 else top_k
    call = models.call(models.one(_spec(request)), request.model_spec.signature_name, top_k)
    response = message(response_type)()
    response.model_spec.name = request.model_spec.name
    response.model_spec.version.value = call.model.version
    response.model_spec.signature_name = call.signature_name
    return call, response


def _examples(given: Any) -> tuple[Sequence[Any], Any]:
    """And their context."""
    if given.HasField("example_list"):
        return given.example_list.examples, TfExample()
    return given.example_list_with_context.examples, given.example_list_with_context.context
