"""What is served, and where."""

from bert_tf.export.options import KEY_VARIABLE, MAX_BATCH_SIZE, check_model_name
from bert_tf.inference.options import engine_option
from bert_tf.options import Options, option


class ServerOptions(Options):
    """Server"""

    model_dir: str = option("", "An export folder, or a run folder.", exists=True)
    model_name: str | None = option(
        None, "The name in the URLs. By default, as exported.", check=check_model_name
    )
    engine: str = engine_option()
    host: str = option(
        "127.0.0.1", f"The address to listen on. Beyond loopback, set {KEY_VARIABLE} to a key."
    )
    port: int = option(8501, "The port for HTTP; 0 takes a free one.", minimum=0, maximum=65535)
    grpc_port: int | None = option(
        None, "A port for TF Serving's gRPC services, usually 8500.", minimum=0, maximum=65535
    )
    require_api_key: bool = option(
        True, "Beyond loopback. Without it, anyone who can reach the port gets answers."
    )
    max_batch_size: int = option(MAX_BATCH_SIZE, "The most rows in one request.", minimum=1)
    max_body_bytes: int = option(4 << 20, "The largest request body.", minimum=1, maximum=1 << 30)
