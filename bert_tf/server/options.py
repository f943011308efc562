"""What is served, and where."""

from bert_tf.export.options import MAX_BATCH_SIZE
from bert_tf.inference.options import engine_option
from bert_tf.options import Options, option


class ServerOptions(Options):
    """Server"""

    model_dir: str = option("", "An export folder, or a run folder.", exists=True)
    model_name: str | None = option(None, "The name in the URLs. By default, as exported.")
    engine: str = engine_option()
    host: str = option("127.0.0.1", "The address to listen on. There is no authentication.")
    port: int = option(8501, "The port; 0 takes a free one.", minimum=0, maximum=65535)
    max_batch_size: int = option(MAX_BATCH_SIZE, "The most rows in one request.", minimum=1)
    max_body_bytes: int = option(4 << 20, "The largest request body.", minimum=1)
