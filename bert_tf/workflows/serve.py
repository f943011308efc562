"""`serve`: runs an export, or a run folder exported on the spot, behind the local server."""

import contextlib
import signal
import tempfile

import waitress
from absl import logging

from bert_tf.errors import UserError
from bert_tf.inference.devices import connect
from bert_tf.inference.options import DeviceOptions
from bert_tf.serving import versions
from bert_tf.serving.options import ServerOptions
from bert_tf.serving.server import create_app
from bert_tf.workflows import export
from bert_tf.workflows.jobs import ExportJob


def run(options: ServerOptions) -> None:
    connect(DeviceOptions())
    with tempfile.TemporaryDirectory(prefix="bert-tf-") as scratch:
        version = versions.find(options.model_dir)
        if version is None:
            values = {"model_dir": options.model_dir, "export_dir": scratch}
            version = export.run(ExportJob.of(values))
        elif versions.format_of(version) != versions.SAVED_MODEL:
            raise UserError(f"{version} is ONNX. Serve a SavedModel, or use `bert-tf predict`.")
        app = create_app(version, options)
    try:
        server = waitress.create_server(
            app,
            host=options.host,
            port=options.port,
            # Up to here a body is read to its end, so that its client hears why it was refused.
            max_request_body_size=16 * options.max_body_bytes,
        )
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot listen on {options.host}:{options.port} ({error}). Change --port or --host."
        ) from None
    address = f"http://{options.host}:{getattr(server, 'effective_port', options.port)}"
    logging.info(
        "Serving %s/v1/models/%s; try it at %s", address, app.config["MODEL_NAME"], address
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.closing(server):
        server.run()  # Returns on Ctrl-C.
