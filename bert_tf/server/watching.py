"""Follows an export folder, and serves the versions that it asks for once they have loaded."""

import os
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple

from absl import logging

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.export.options import DEFAULT_NAME
from bert_tf.inference import versions
from bert_tf.server import models_config
from bert_tf.server.models_config import Policy
from bert_tf.server.refusals import Refusal
from bert_tf.server.served import Served

_POLL_SECONDS = 1.0


class ModelSpec(NamedTuple):
    """What a client asks for. Without a version or a label, that is the highest version."""

    name: str
    version: int | None = None
    label: str | None = None


class _Stamp(NamedTuple):
    """It changes while a version's files are being written."""

    path: str | None  # None for a run folder.
    size: int = 0
    modified: int = 0

    @classmethod
    def of(cls, path: str) -> "_Stamp":
        if not storage.exists(path):
            return cls(path)
        return cls(path, storage.size(path), storage.modified(path))


class _Wanted(NamedTuple):
    stamps: list[_Stamp]
    policy: Policy = Policy()


class _Loaded(NamedTuple):
    models: Mapping[_Stamp, Served]  # By rising version.
    policy: Policy


class Watcher:
    """A request chooses its version once, so it ends on the one that it began with."""

    def __init__(self, folder: str, name: str | None, load: Callable[[str | None], Served]) -> None:
        newest = versions.find(folder)
        exported_as = versions.require_metadata(newest).model_name if newest else None
        self.name = name or exported_as or DEFAULT_NAME
        self._is_named = bool(name)
        self._folder = folder
        self._load = load
        self._last_warning = ""
        self._follows = newest not in (None, folder)  # Neither a run, nor one named version.
        wanted = self._wanted() if self._follows else _Wanted([_Stamp(newest)])
        self._seen: _Wanted | None = wanted
        self._tried = wanted
        self._loaded = _Loaded({one: self._open(one) for one in wanted.stamps}, wanted.policy)
        self._warn_of_labels()

    @property
    def current(self) -> Served:
        return next(reversed(list(self._loaded.models.values())))

    def matching(self, spec: ModelSpec) -> list[Served]:
        """Without a version or a label, all that are served."""
        models, policy = self._loaded
        if spec.name != self.name and (self._is_named or spec.name != policy.name):
            message = f"This server's model is named {self.name}, not {spec.name!r:.60}."
            raise Refusal(HTTPStatus.NOT_FOUND, message)
        version = spec.version
        if spec.label is not None:
            if spec.label not in policy.labels:
                known = ", ".join(sorted(policy.labels)) or "none"
                raise UserError(f"{spec.label!r:.60} is no label of models.config. It has {known}.")
            version = policy.labels[spec.label]
        found = [model for model in models.values() if version in (None, model.version)]
        if not found:
            numbers = " and ".join(str(model.version) for model in models.values())
            message = f"This server has only version {numbers} of {self.name}."
            raise Refusal(HTTPStatus.NOT_FOUND, message)
        return found

    @property
    def has_choices(self) -> bool:
        return len(self._loaded.models) > 1 or bool(self._loaded.policy.labels)

    @property
    def description(self) -> str:
        models, policy = self._loaded

        def described(model: Served) -> str:
            labels = sorted(name for name, n in policy.labels.items() if n == model.version)
            return f"{model.path} as {', '.join(labels)}" if labels else model.path

        return " and ".join(map(described, models.values()))

    def follow(self, stop: threading.Event) -> None:
        while self._follows and not stop.wait(_POLL_SECONDS):
            self.poll()

    def poll(self) -> None:
        """Files that have changed since the last look may still be arriving."""
        before = self._seen
        self._seen = self._look()
        if self._seen is None or self._seen != before or self._seen == self._tried:
            return
        self._tried = self._seen
        self._change_to(self._seen)

    def _change_to(self, wanted: _Wanted) -> None:
        """If a version fails, no other goes, and a label that was meant for it stays as it was."""
        old, old_policy = self._loaded
        models, faults = {}, []
        for stamp in wanted.stamps:
            try:
                models[stamp] = old.get(stamp) or self._open(stamp)
            except Exception as error:  # Nothing in a new version may stop the old one.
                faults.append(str(error))
        labels = wanted.policy.labels
        if faults:
            loaded = {stamp.path for stamp in models}
            models |= {stamp: model for stamp, model in old.items() if stamp.path not in loaded}
            served = {model.version for model in models.values()}
            labels = {
                name: number if number in served else old_policy.labels.get(name, number)
                for name, number in labels.items()
            }
        in_order = dict(sorted(models.items(), key=lambda item: item[1].version))
        self._loaded = _Loaded(in_order, wanted.policy._replace(labels=labels))
        if faults:
            logging.warning("Still serving %s. %s", self.description, " ".join(faults))
        else:
            logging.info("Now serving %s.", self.description)
        self._warn_of_labels()

    def _open(self, stamp: _Stamp) -> Served:
        if stamp.path and not storage.exists(stamp.path):
            raise UserError(f"models.config asks for {stamp.path}, which does not exist.")
        if stamp.path and not versions.is_whole(stamp.path, ours=True):
            raise versions.damaged(stamp.path)
        return self._load(stamp.path)

    def _warn_of_labels(self) -> None:
        models, policy = self._loaded
        for label, version in sorted(policy.labels.items()):
            if all(model.version != version for model in models.values()):
                logging.warning(
                    f"The label {label} gets no answers, since version {version} is not served. "
                    "See the model_version_policy of models.config."
                )

    def _wanted(self) -> _Wanted:
        policy = models_config.read(self._folder, self.name)
        numbers = policy.chosen(versions.numbers_in(self._folder))
        if not numbers:
            raise UserError(f"{self._folder} has no versions.")
        return _Wanted([_Stamp.of(os.path.join(self._folder, str(n))) for n in numbers], policy)

    def _look(self) -> _Wanted | None:
        try:
            return self._wanted()
        except UserError as error:
            if str(error) != self._last_warning:
                self._last_warning = str(error)
                logging.warning("Still serving %s. %s", self.description, error)
        except Exception:  # A file went away as it was looked at, or a bucket did not answer.
            pass
        return None
