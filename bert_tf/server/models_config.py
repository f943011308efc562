"""What TF Serving's `models.config` says of a model: the versions to serve, and their labels."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from google.protobuf import text_format

from bert_tf import storage
from bert_tf.errors import UserError
from bert_tf.server.messages import message

_FILE = "models.config"


class Policy(NamedTuple):
    latest: int | None = 1  # None for all.
    specific: Sequence[int] = ()
    labels: Mapping[str, int] = {}
    name: str | None = None

    def chosen(self, versions: Sequence[int]) -> list[int]:
        """In rising order. `versions` are those that the folder has."""
        return sorted(set(self.specific)) or list(versions[-(self.latest or 0) :])


def read(folder: str, name: str | None) -> Policy:
    """That of the file's only model; or, if it has several, of the one with this name."""
    path = os.path.join(folder, _FILE)
    if not storage.exists(path):
        return Policy()
    try:
        text = storage.read_bytes(path).decode("utf-8-sig")
        models = text_format.Parse(text, message("ModelServerConfig")()).model_config_list.config
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8. Save it as that.") from None
    except text_format.ParseError as error:
        raise UserError(f"{path}:{str(error).rstrip('.')}. Mend that line.") from None
    own = [model for model in models if len(models) == 1 or model.name == name]
    if len(own) != 1:
        names = ", ".join(model.name for model in models) or "none"
        raise UserError(f"{path} must have one model, or one that --model_name names: {names}.")
    policy = own[0].model_version_policy
    if policy.HasField("specific") and not policy.specific.versions:
        raise UserError(f"{path} has a specific policy without versions. Add some.")
    labels = {label.key: label.value for label in own[0].version_labels}
    if len(labels) < len(own[0].version_labels):
        raise UserError(f"{path} has a label twice. Keep one version for each.")
    latest = None if policy.HasField("all") else max(1, policy.latest.num_versions)
    return Policy(latest, list(policy.specific.versions), labels, own[0].name)
