"""A scheduler must tell what is worth another try."""

import errno
from unittest import mock

import pytest
import tensorflow as tf

from bert_tf import storage
from bert_tf.commands import main
from bert_tf.errors import Interrupted, UserError
from bert_tf.runtime.tensorflow.devices import explaining_failures


def raising(error, within=None):
    def execute(*_):
        with within or mock.MagicMock(__exit__=lambda *_: None):
            raise error

    return execute


@pytest.mark.parametrize(
    ("execute", "status"),
    [
        (raising(UserError("A wrong flag.")), 1),
        (raising(FileNotFoundError(errno.ENOENT, "Gone")), 1),
        (raising(tf.errors.NotFoundError(None, None, "ram://bucket/file")), 1),
        (raising(tf.errors.ResourceExhaustedError(None, None, "OOM"), explaining_failures()), 1),
        (raising(KeyError("a bug")), 70),
        (raising(tf.errors.UnavailableError(None, None, "ram://bucket/file")), 75),
        (raising(tf.errors.UnavailableError(None, None, "A worker"), explaining_failures()), 75),
        (raising(OSError(errno.ENOSPC, "Full")), 75),
        (raising(RuntimeError("No space left on device"), storage.explaining_faults("run")), 75),
        (raising(Interrupted("Saved.", 15)), 143),
    ],
)
def test_the_status_says_whether_to_try_again(execute, status, monkeypatch):
    monkeypatch.setattr(main, "execute", execute)
    monkeypatch.setattr(main.console, "set_up", lambda: None)
    monkeypatch.setattr("sys.argv", ["bert-tf", "predict"])
    monkeypatch.setattr("sys.last_value", None, raising=False)
    with pytest.raises(SystemExit) as stop:
        main.main()
    assert stop.value.code == status
