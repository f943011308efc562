"""What the reader of a format gives."""

from collections.abc import Callable
from typing import NamedTuple

from bert_tf.checkpoints.metadata import Metadata, TaskRecord
from bert_tf.checkpoints.tensors import Tensors
from bert_tf.model.config import BertConfig
from bert_tf.text.tokenizer import Tokenizer


class Contents(NamedTuple):
    tensors: Tensors
    metadata: Metadata
    config_file: str | None  # Its own. A flag may name another.
    # Makes the final config, from that of a file, if any, and the name for the model in messages.
    config: Callable[[BertConfig | None, str], BertConfig]
    # Finds what the model was trained for, where that depends on its config and its tokenizer.
    task: Callable[[BertConfig, Tokenizer | None], TaskRecord | None] | None = None
    tokenizer_folder: str | None = None  # If it is not the model's own folder.
    head_change: str | None = None  # These two are as in `SavedWeights`.
    trained_length: int | None = None
