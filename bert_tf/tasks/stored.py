"""Rebuilds a task from the description that a model folder or an export stores."""

from collections.abc import Mapping
from typing import Any

from bert_tf.errors import UserError
from bert_tf.tasks.answering import Answering
from bert_tf.tasks.classification import Classification
from bert_tf.tasks.embedding import Embedding
from bert_tf.tasks.prompt import Prompt
from bert_tf.tasks.tagging import Tagging
from bert_tf.tasks.task import Reader

_READERS: dict[str, Any] = {t.name: t for t in (Classification, Tagging, Answering, Embedding)}


def rebuild(description: Mapping[str, Any]) -> Reader:
    values = dict(description)
    try:
        if values.get("prompt"):
            values["prompt"] = Prompt(**values["prompt"])
        return _READERS[values.pop("name")](**values)
    except (KeyError, TypeError):
        raise UserError(
            "The model's task has options unknown to this bert-tf. Upgrade it."
        ) from None
