"""The errors are mocks, worded as TensorFlow's client for Cloud Storage words them."""

from unittest import mock

import pytest
from tensorflow import errors

from bert_tf.commands import main

HTTP = "Error executing an HTTP request: HTTP response code {} with body '{{\n  https://help\n}}'"
WHEN = "\n\t when reading metadata of gs://bucket/run/checkpoint"


def fail_with(monkeypatch, kind, message):
    monkeypatch.setattr(main, "execute", mock.Mock(side_effect=kind(None, None, message)))
    return main.run(["predict"])


@pytest.mark.parametrize(
    ("kind", "message", "cause"),
    [
        (errors.PermissionDeniedError, HTTP.format(403), "permission denied"),
        (errors.UnauthenticatedError, HTTP.format(401), "the credentials were not accepted"),
        (errors.NotFoundError, HTTP.format(404), "no such bucket or file"),
        (errors.AbortedError, "All 10 retry attempts failed.", "the bucket did not answer"),
        (errors.DeadlineExceededError, "Timeout was reached", "the bucket did not answer"),
    ],
)
def test_a_buckets_error_is_one_line(monkeypatch, capsys, kind, message, cause):
    assert fail_with(monkeypatch, kind, message + WHEN) == (75 if "not answer" in cause else 1)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith(f"Error: gs://bucket/run/checkpoint: {cause}")


@pytest.mark.parametrize("message", ["No registered kernel", "grpc://192.0.2.1:8470 has no device"])
def test_other_errors_are_not_blamed_on_a_bucket(monkeypatch, message):
    with pytest.raises(errors.NotFoundError):
        fail_with(monkeypatch, errors.NotFoundError, message)
