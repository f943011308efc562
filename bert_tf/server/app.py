"""TF Serving's REST routes, with a page to try the model."""

import json
import threading
from collections.abc import Sequence
from typing import Any

import flask
from absl import logging
from werkzeug import exceptions

from bert_tf.errors import UserError
from bert_tf.inference import versions
from bert_tf.server import page, rest
from bert_tf.server.batcher import Batcher
from bert_tf.server.listening import Listener
from bert_tf.server.monitoring import Monitor
from bert_tf.server.options import ServerOptions
from bert_tf.server.served import Served, open_served
from bert_tf.server.watching import Watcher


def serve(options: ServerOptions, routes: Sequence[flask.Blueprint] = ()) -> None:
    """Serves an export or a run folder, and any other routes, until a signal."""
    version_dir = versions.find(options.model_dir) if options.model_dir else None
    app = create_app(version_dir, options, routes)
    stopping = app.config["STOPPING"]
    listener = Listener(app, options, stopping)
    address = listener.address
    watcher = app.config.get("WATCHER")
    if watcher:
        threading.Thread(target=watcher.follow, args=(stopping,), daemon=True).start()
        name = app.config["MODEL_NAME"]
        logging.info("Serving %s/v1/models/%s; try it at %s", address, name, address)
    for blueprint in routes:
        logging.info("Serving %s%s; try it at %s", address, blueprint.url_prefix, address)
    listener.run()


def create_app(
    version_dir: str | None, options: ServerOptions, routes: Sequence[flask.Blueprint] = ()
) -> flask.Flask:
    """With no version, it serves the run folder of the options, if they have one."""
    app = flask.Flask(__name__, template_folder=".", static_folder=None)
    monitor = Monitor()
    app.config.update(MAX_CONTENT_LENGTH=options.max_body_bytes, STOPPING=monitor.stopping)
    monitor.attach(app)
    if options.model_dir:
        _add_model(app, monitor, version_dir, options)
    for blueprint in routes:
        app.register_blueprint(blueprint)
    page.add_to(app, lambda: read_body(options))

    @app.errorhandler(UserError)
    def refuse(error: UserError) -> tuple[rest.Json, int]:
        return {"error": str(error)}, 400

    @app.errorhandler(exceptions.HTTPException)
    def fail(error: exceptions.HTTPException) -> tuple[rest.Json, int]:
        return {"error": error.description}, error.code or 500

    return app


def _add_model(
    app: flask.Flask, monitor: Monitor, version_dir: str | None, options: ServerOptions
) -> None:
    batcher = Batcher(monitor.batches.observe)
    watcher = Watcher(options.model_dir, version_dir, lambda v: open_served(v, options, batcher))
    model_name = options.model_name or watcher.current.name
    app.config.update(WATCHER=watcher, MODEL_NAME=model_name)
    monitor.follow(batcher, lambda: watcher.current)
    models = flask.Blueprint("models", __name__)

    @models.url_value_preprocessor
    def choose_model(_: str | None, values: Any) -> None:
        """Every route of the blueprint gets the version as `model`."""
        model = watcher.current
        name = values.pop("name")
        version = values.pop("version", model.version)
        if name != model_name or version != model.version:
            flask.abort(404, f"This server has only version {model.version} of {model_name}.")
        values["model"] = model

    def status(model: Served) -> rest.Json:
        ok = {"error_code": "OK", "error_message": ""}
        state = {"version": str(model.version), "state": "AVAILABLE", "status": ok}
        return {"model_version_status": [state]}

    def metadata(model: Served) -> rest.Json:
        spec = {"name": model_name, "signature_name": "", "version": str(model.version)}
        defs = {"signature_def": {"signature_def": model.signature_defs()}}
        return {"model_spec": spec, "metadata": defs}

    def call(model: Served, method: str) -> rest.Json:
        answer = {"predict": rest.predict, "classify": rest.classify}[method]
        return answer(model, read_body(options), options.max_batch_size)

    for base in ("/v1/models/<name>", "/v1/models/<name>/versions/<int:version>"):
        models.get(base)(status)
        models.get(f"{base}/metadata")(metadata)
        models.post(f"{base}:<any(predict, classify):method>")(call)
    app.register_blueprint(models)


def read_body(options: ServerOptions) -> rest.Json:
    try:
        body = json.loads(flask.request.get_data().decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"The body is not UTF-8 at byte {error.start}. Send it as UTF-8.") from None
    except exceptions.RequestEntityTooLarge:
        flask.abort(413, f"The body is over {options.max_body_bytes} bytes. Send fewer texts.")
    except ValueError as error:
        raise UserError(f"The body is not JSON: {error}") from None
    except RecursionError:
        raise UserError("The body's JSON is nested too deeply.") from None
    if not isinstance(body, dict):
        raise UserError("The body must be a JSON object.")
    return body
