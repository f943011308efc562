"""A terminal that shows our messages and none of TensorFlow's noise."""

import logging
import os
import warnings

from absl import logging as absl_logging

from bert_tf import progress


class _Handler(logging.Handler):
    """Prints above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        is_ours = f"{os.sep}bert_tf{os.sep}" in record.pathname
        if is_ours or record.levelno >= logging.ERROR:
            prefix = "Warning: " if record.levelno == logging.WARNING else ""
            progress.say(prefix + record.getMessage())


def set_up() -> None:
    """Call before TensorFlow loads. Setting TF_CPP_MIN_LOG_LEVEL=0 brings its messages back."""
    logger = logging.getLogger("absl")
    logger.handlers = [_Handler()]
    logger.propagate = False
    absl_logging.set_verbosity(absl_logging.INFO)
    if os.environ["TF_CPP_MIN_LOG_LEVEL"] == "3":
        os.environ.setdefault("HF_HUB_VERBOSITY", "error")
        logging.getLogger("tensorflow").addFilter(lambda record: record.levelno >= logging.ERROR)
        logging.getLogger().addHandler(_Handler())  # Else libraries install noisier ones.
        warnings.simplefilter("ignore")
