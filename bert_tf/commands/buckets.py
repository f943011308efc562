"""Turns a bucket's failure, which TensorFlow raises from wherever it reads, into one line."""

import re

from bert_tf.errors import PassingFault, UserError

_LOG_IN = "On a VM, give its service account access; elsewhere, set GOOGLE_APPLICATION_CREDENTIALS."
_RETRY = "the bucket did not answer in time. Check the network, then run the same command again."
_CAUSES = {
    "PermissionDeniedError": f"permission denied. {_LOG_IN}",
    "UnauthenticatedError": f"the credentials were not accepted. {_LOG_IN}",
    "NotFoundError": "no such bucket or file. Check the path.",
    "DeadlineExceededError": _RETRY,
    "UnavailableError": _RETRY,
    "AbortedError": _RETRY,  # After all its retries.
    "FailedPreconditionError": "the bucket cannot be reached. Check the network and the path.",
    "UnimplementedError": "TensorFlow cannot open this kind of path. Use gs:// or a local path.",
}
# Other addresses in a message are those of the storage service, or of a TPU's workers.
_PATH = re.compile(r"\b(?!https?:|grpc:|file:)[a-z][a-z0-9]*://[^\s'\"),;]+")


def explained(error: Exception) -> UserError | None:
    """None if the error is not a bucket's. It goes by class name, to avoid loading TensorFlow."""
    cause = _CAUSES.get(type(error).__name__)
    path = _PATH.search(str(error))
    if not cause or not (path or "HTTP request" in str(error)):
        return None
    where = path[0].rstrip(".:") if path else "A bucket"
    return (PassingFault if cause == _RETRY else UserError)(f"{where}: {cause}")
